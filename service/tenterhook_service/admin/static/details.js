// The views of one org, one hook and one dead letter, and the tables that lead to them.
import { api } from "./api.js";
import { chart } from "./charts.js";
import { el, facts, table, toned } from "./dom.js";
import { clock, count, date, milliseconds } from "./format.js";

const dialog = document.querySelector("dialog");
const body = document.getElementById("detail");
let opener;
document.getElementById("close-detail").onclick = () => dialog.close();
// The button that opened it may have been redrawn meanwhile.
dialog.onclose = () => [...document.querySelectorAll("main button")].find((each) => each.dataset.key === opener)?.focus();

async function open(title, draw) {
  if (!dialog.open) opener = document.activeElement.dataset.key;
  document.getElementById("detail-title").textContent = title;
  body.replaceChildren();
  dialog.showModal();
  document.getElementById("close-detail").focus();
  try {
    await draw();
  } catch (error) {
    body.replaceChildren(el("p", { role: "alert" }, toned("critical", error.message)));
  }
}

function minuteChart(title, minutes, lines, format, tick) {
  const place = el("div", {});
  body.append(el("h3", {}, title), place);
  chart(place, lines, format, { tick, gapSeconds: 90 })(minutes);
}

const total = (minutes, key) => count(minutes.reduce((sum, minute) => sum + minute[key], 0));
const link = (key, text, click) => el("button", { class: "link", "data-key": key, click }, text);
export const orgLink = (id) => (id ? link(`org ${id}`, id, () => openOrg(id)) : "–");
export const hookLink = (name) => (name ? link(`hook ${name}`, name, () => openHook(name)) : "–");

export const openOrg = (id) =>
  open(`Org ${id}`, async () => {
    const [org, letters] = await Promise.all([api("org", { id }), api("dead", { org: id })]);
    const lines = [
      { key: "calls", label: "Blocking calls", tone: "green" },
      { key: "denied", label: "Denied", tone: "amber" },
      { key: "accepted", label: "Accepted", tone: "blue" },
      { key: "dropped", label: "Dropped", tone: "red" },
    ];
    const totals = lines.map(({ key, label }) => [`${label}, last hour`, total(org.minutes, key)]);
    body.append(facts([["Queued now", count(org.queued)], ...totals]));
    minuteChart("Each minute", org.minutes, lines, count);
    body.append(el("h3", {}, "Recent denials"), denialsTable(org.denials), el("h3", {}, "Dead letters"), lettersTable(letters));
  });

const openHook = (name) =>
  open(`Hook ${name}`, async () => {
    const { minutes } = await api("hook", { name });
    const outcomes = [
      { key: "runs", label: "Runs", tone: "blue" },
      { key: "denied", label: "Denials", tone: "green" },
      { key: "timeout", label: "Timeouts", tone: "amber" },
      { key: "error", label: "Errors", tone: "red" },
    ];
    body.append(facts(outcomes.map(({ key, label }) => [`${label}, last hour`, total(minutes, key)])));
    minuteChart("Each minute", minutes, outcomes, count);
    const times = [{ key: "p50_ms", label: "p50", tone: "blue" }, { key: "p95_ms", label: "p95", tone: "amber" }];
    minuteChart("Time taken", minutes, times, milliseconds, milliseconds);
  });

const openLetter = (id) =>
  open(`Dead letter ${id}`, async () => {
    const letter = await api(`dead/${id}`);
    body.append(
      facts([
        ["Hook", letter.hook], ["Error", letter.error_type], ["Raised at", letter.raised_at || null], ["Attempts", letter.attempts],
        ["Event", letter.event_id], ["Point", letter.point], ["Org", letter.org_id], ["Agent", letter.agent_id],
        ["Session", letter.session_id], ["Accepted", date(letter.time)], ["Died", date(letter.died)],
      ]),
      letter.payload ? el("pre", {}, JSON.stringify(letter.payload, null, 2)) : el("p", { class: "empty" }, letter.payload_hidden ?? "The payload cannot be decoded."),
      retryButton(letter),
    );
  });

function retryButton(letter) {
  async function click({ currentTarget: button }) {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    try {
      await api(`dead/${letter.id}/retry`, {}, "POST");
      button.textContent = "Queued";
      document.getElementById("announcer").textContent = `Dead letter ${letter.id} is queued again.`;
      document.dispatchEvent(new Event("letterschange"));
    } catch (error) {
      button.ariaDisabled = null;
      open(`Dead letter ${letter.id} was not retried`, () => Promise.reject(error));
    }
  }
  return el("button", { "data-key": `retry ${letter.id}`, "aria-label": `Retry ${letter.id}`, click }, "Retry");
}

export const denialsTable = (denials) =>
  table(denials, "Nothing was denied in the last hour.", [
    ["Time", (each) => clock(each.time), "short"],
    ["Hook", (each) => [hookLink(each.hook), " ", each.shadow && el("span", { class: "tag" }, "shadow")], "short"],
    ["Code", (each) => each.code],
    ["Reason", (each) => each.reason],
    ["Org", (each) => orgLink(each.org_id)],
    ["Session", (each) => toned("faint", each.session_id)],
  ]);

export const lettersTable = (letters) =>
  table(letters, "No dead letters.", [
    ["Died", (each) => date(each.died), "short"],
    ["Hook", (each) => hookLink(each.hook)],
    ["Error", (each) => each.error_type],
    ["Org", (each) => orgLink(each.org_id)],
    ["Attempts", (each) => count(each.attempts), "number"],
    ["Actions", (each) => [
      el("button", { "data-key": `inspect ${each.id}`, "aria-label": `Inspect ${each.id}`, click: () => openLetter(each.id) }, "Inspect"),
      retryButton(each),
    ], "number"],
  ]);
