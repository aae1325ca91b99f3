// The parts of the page that are drawn from /api/overview.
import { denialsTable, hookLink, orgLink } from "./details.js";
import { bar, el, show, table, toned } from "./dom.js";
import { count, duration, milliseconds, rate } from "./format.js";

export function showFindings(findings) {
  const all = findings.length ? findings : [{ level: "good", text: "Nothing is being dropped, and no hook is failing or slow." }];
  show("findings", all.map(({ level, text }) => el("li", { class: level }, el("b", {}, level), " ", text)));
  const title = findings.length ? `(${findings.length}) Tenterhook` : "Tenterhook";
  if (title !== document.title) document.getElementById("announcer").textContent = all[0].text;
  document.title = title;
}

export function showOverview(fleet) {
  document.getElementById("namespace").textContent = fleet.namespace;
  showFindings(fleet.findings);
  show("tiles", tiles(fleet));
  show("hooks", hooks(fleet));
  show("busiest", orgs(fleet.busiest_orgs, "Calls and events", "No calls or events yet."));
  show("most-dropped", orgs(fleet.most_dropped_orgs, "Dropped", "Nothing was dropped.", "critical"));
  show("processes", processes(fleet.processes));
  show("breakers", breakers(fleet));
  show("denials", denialsTable(fleet.denials.slice(0, 8)));
}

function tiles({ queue, per_second: rates }) {
  const tile = (id, label, value, note, tone) =>
    el("div", { id, class: tone }, el("dt", {}, label), el("dd", {}, value), el("dd", {}, note));
  const dropped = Object.values(queue.dropped).reduce((sum, each) => sum + each);
  const isNearlyFull = queue.events > 0 && queue.events >= 0.8 * queue.max_queued;
  return [
    tile("dropped", "Dropped", `${rate(rates.dropped)}/s`, `${count(dropped)} in all`, rates.dropped && "critical"),
    tile("accepted", "Accepted", `${rate(rates.accepted)}/s`, `${count(queue.accepted)} in all`),
    tile("finished", "Finished", `${rate(rates.finished)}/s`, `${count(queue.finished)} in all`),
    tile("queued", "Queued", count(queue.events), `of ${count(queue.max_queued)}`, isNearlyFull && "warning"),
    tile("oldest", "Oldest event", duration(queue.oldest_seconds), `Workers: ${queue.workers.length}`, queue.oldest_seconds > 60 && "warning"),
    tile("letters", "Dead letters", count(queue.dead_letters), queue.max_dead_letters ? `of ${count(queue.max_dead_letters)}` : "", queue.dead_letters && "warning"),
  ];
}

function hooks({ hooks, queue }) {
  const some = (value, tone) => toned(value ? tone : "faint", count(value));
  function againstLimit({ p95_ms: p95, limit_ms: limit }) {
    const share = p95 / limit;
    return limit ? [bar(share, share >= 1 ? "critical" : share >= 0.8 && "warning"), toned("faint", milliseconds(limit))] : "–";
  }
  const isPaused = (each) => Object.hasOwn(queue.paused, each.name);
  const backlogs = new Map(Object.entries(queue.backlogs));
  return table(hooks, "No hooks are registered.", [
    ["Hook", (each) => [hookLink(each.name), " ", each.shadow && el("span", { class: "tag" }, "shadow"), isPaused(each) && el("span", { class: "tag" }, "paused")]],
    ["Point", (each) => toned("faint", each.point ?? "removed"), "short"],
    ["Runs", (each) => count(each.runs), "number"],
    ["Per second", (each) => rate(each.per_second), "number"],
    ["p50", (each) => milliseconds(each.p50_ms), "number"],
    ["p95", (each) => milliseconds(each.p95_ms), "number"],
    ["p95 against its limit", againstLimit, "short"],
    ["Errors", (each) => some(each.error, "critical"), "number"],
    ["Timeouts", (each) => some(each.timeout, "critical"), "number"],
    ["Denials", (each) => some(each.denied + each.shadow_denied), "number"],
    ["Skipped", (each) => some(each.skipped, "warning"), "number"],
    ["Backlog", (each) => some(backlogs.get(each.name)?.events ?? 0, "warning"), "number"],
  ]);
}

const orgs = (rows, label, whenEmpty, tone) =>
  table(rows, whenEmpty, [
    ["Org", (each) => orgLink(each.org_id)],
    ["Share", (each) => bar(each.count / rows.reduce((sum, row) => sum + row.count, 0), tone), "short"],
    [label, (each) => count(each.count), "number"],
    ["Queued", (each) => count(each.queued), "number"],
  ]);

const processes = (rows) =>
  table(rows, "None has sent a heartbeat.", [
    ["Kind", (each) => each.kind, "short"],
    ["Host", (each) => each.host],
    ["Pid", (each) => each.pid, "number"],
    ["Revision", (each) => each.revision || "–"],
    ["Heartbeat", (each) => toned(each.silent && "critical", `${count(each.heartbeat_seconds)} s ago`), "number"],
  ]);

const breakers = (fleet) =>
  table(fleet.breakers.slice(0, 8), "No hook is disabled for any session.", [
    ["Hook", (each) => hookLink(each.hook), "short"],
    ["Org", (each) => orgLink(each.org_id)],
    ["Session", (each) => toned("faint", each.session_id)],
    ["Closes in", (each) => `${count(each.until - fleet.time)} s`, "number"],
  ]);
