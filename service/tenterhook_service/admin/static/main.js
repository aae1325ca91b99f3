// Keeps the page live.
import { api } from "./api.js";
import { chart } from "./charts.js";
import { lettersTable, openOrg } from "./details.js";
import { show } from "./dom.js";
import { count, duration, rate } from "./format.js";
import { showFindings, showOverview } from "./panels.js";

const REFRESH_MS = 2000;
const byId = (id) => document.getElementById(id);
const charts = [
  chart(byId("depth-chart"), [{ key: "events", label: "Queued", tone: "blue" }, { key: "max_queued", label: "Bound", tone: "faint", dashed: true }], count),
  chart(byId("flow-chart"), [
    { key: "accepted", label: "Accepted", tone: "blue" },
    { key: "finished", label: "Finished", tone: "green" },
    { key: "dropped", label: "Dropped", tone: "red" },
  ], rate),
  chart(byId("age-chart"), [{ key: "oldest_seconds", label: "Oldest", tone: "amber" }], duration, { tick: duration }),
];
let samples = [];
let lettersSeen;

async function refresh() {
  const since = samples.at(-1)?.time ?? 0;
  const [fleet, news] = await Promise.all([api("overview", { minutes: byId("minutes").value }), api("timeline", { since })]);
  showOverview(fleet);
  samples = [...samples, ...news].filter((each) => each.time > fleet.time - 3600);
  for (const draw of charts) draw(samples);
  // Listing them reads their payloads in Redis, so it is done only when they have changed.
  const letters = `${fleet.queue.dead_letters} ${fleet.queue.dead_letter_bytes}`;
  if (letters !== lettersSeen) show("dead", lettersTable((await api("dead")).slice(0, 10)));
  lettersSeen = letters;
}

function showTrouble(error) {
  const causes = {
    503: `Redis is down: ${error.message}. Guards still run, but async events are refused.`,
    undefined: "This front end does not answer.",
  };
  showFindings([{ level: "critical", text: `${causes[error.status] ?? error.message} The figures below are not current.` }]);
}

let wake = () => {};
byId("minutes").onchange = () => wake();
document.addEventListener("visibilitychange", () => wake());
document.addEventListener("letterschange", () => {
  lettersSeen = null;
  wake();
});
byId("find-org").onsubmit = (event) => {
  event.preventDefault();
  openOrg(event.target.org.value.trim());
};

for (;;) {
  if (!document.hidden) {
    const trouble = await refresh().catch((error) => error);
    byId("figures").classList.toggle("stale", Boolean(trouble));
    if (trouble) showTrouble(trouble);
  }
  await new Promise((resolve) => setTimeout((wake = resolve), REFRESH_MS));
}
