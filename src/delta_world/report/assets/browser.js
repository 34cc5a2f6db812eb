// The rollout browser. Its filters live in the address, so a reload keeps them and a finding can link to them.
// On a page of evaluated models (`data.ofModels`), a run stands for a model, and no token is coloured.

const PAGE = 100;
const MOODS = { passed: "good", failed: "plain", corrupted: "stop", "environment error": "warn" };

const outcomeBadge = ({ outcome, damage }) =>
  damage && outcome === "failed"
    ? html("span", { class: "badge stop" }, "damage")
    : html("span", { class: `badge ${MOODS[outcome]}` }, outcome);
const stepName = (file) => (file.evaluation ? `eval ${file.step}` : String(file.step));
const familyName = (family) => data.families[family] ?? family;
const taskName = (row) => `${familyName(row.family)}: ${row.kind}`;

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return text.split("\n").slice(0, -1);
}

async function rowsOf(file, order) {
  return (await unpack(file.rows)).map((line, index) => {
    const row = JSON.parse(line);
    return { ...row, file, order, index, id: `${file.run}:${file.name}:${row.line}` };
  });
}

const rows = (await Promise.all(data.files.map(rowsOf))).flat();

const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const byField = (field, words = spaced) => ({
  options: [...new Set(rows.flatMap((row) => row[field] ?? []))].sort(inOrder).map((value) => [value, words(value)]),
  keeps: (row, value) => row[field] === value,
});
const naming = data.findings.filter((finding) => finding.lines.length);
const names = ({ run, file, lines }, row) => run === row.file.run && file === row.file.name && lines.includes(row.line);
const filesByStep = [...data.files].sort((a, b) => a.step - b.step || a.evaluation - b.evaluation);

const byRun = { options: data.runs.map((name, run) => [run, name]), keeps: (row, run) => row.file.run === Number(run) };
const byOutcome = (flag, words) => ({
  options: [...Object.keys(MOODS).map((outcome) => [outcome, outcome]), [flag, words]],
  keeps: (row, outcome) => (outcome === flag ? row[flag] : row.outcome === outcome),
});

const modelFilters = () => ({
  ...(several && { model: byRun }),
  family: byField("family", familyName),
  task: byField("task", String),
  outcome: byOutcome("damage", "damage"),
  reason: byField("failure", String),
});
const runFilters = () => ({
  ...(several && { run: byRun }),
  step: {
    options: [...new Map(filesByStep.map((file) => [file.name, stepName(file)]))],
    keeps: (row, name) => row.file.name === name,
  },
  family: byField("family", familyName),
  kind: byField("kind"),
  outcome: byOutcome("named", "named by a finding"),
  ending: byField("ending"),
  finding: {
    options: naming.map((finding) => [finding.id, `step ${finding.step}, ${findingName(finding)}`]),
    keeps: (row, id) => naming.some((finding) => finding.id === id && names(finding, row)),
  },
});
const FILTERS = data.ofModels ? modelFilters() : runFilters();

const latest = (a, b) =>
  a.file.evaluation - b.file.evaluation || b.file.step - a.file.step || a.order - b.order || a.line - b.line;
const byTask = (a, b) =>
  (a.family > b.family) - (a.family < b.family) || inOrder(a.task, b.task) || a.order - b.order || a.line - b.line;
const ORDERS = data.ofModels
  ? { "by task": byTask, "most turns": (a, b) => b.turns - a.turns || byTask(a, b) }
  : {
      "corrupted, then latest": (a, b) => (b.outcome === "corrupted") - (a.outcome === "corrupted") || latest(a, b),
      "largest gap": (a, b) => (b.gap ?? -1) - (a.gap ?? -1) || latest(a, b),
      longest: (a, b) => b.generated - a.generated || latest(a, b),
    };

const COLUMNS = data.ofModels
  ? {
      ...(several && { model: (row) => runName(row.file.run) }),
      task: (row) => row.task.replace(/^.*?\//, ""),
      outcome: outcomeBadge,
      turns: (row) => row.turns,
      "tokens out": (row) => row.generated ?? "unknown",
    }
  : {
      step: (row) => (several ? runName(row.file.run, stepName(row.file)) : stepName(row.file)),
      line: (row) => row.line,
      task: taskName,
      outcome: outcomeBadge,
      tokens: (row) => row.generated,
      gap: (row) => number(row.gap, 2),
    };

const selects = {};

function select(name, label, options, change) {
  selects[name] = html("select", { name, change }, options.map(([value, words]) => html("option", { value }, words)));
  return html("label", {}, label, selects[name]);
}

const [count, list, shown, legend] = ["count", "list", "transcript", "scale"].map((id) => document.getElementById(id));
const scales = Object.entries(SCALES).map(([scale, { name }]) => [scale, name]);
let [matches, opened, limit] = [[], null, PAGE];

for (const [name, { options }] of Object.entries(FILTERS)) {
  count.before(select(name, name, [["", "all"], ...options], refilter));
}
count.before(select("order", "order", Object.keys(ORDERS).map((order) => [order, order]), refilter));
legend?.before(select("colour", "Colour tokens by", scales, () => choose(opened)));
list.addEventListener("keydown", stepThroughList);

function applyFilters(id) {
  const chosen = Object.entries(FILTERS).filter(([name]) => selects[name].value);
  matches = rows.filter((row) => chosen.every(([name, { keeps }]) => keeps(row, selects[name].value)));
  matches.sort(ORDERS[selects.order.value]);
  count.textContent = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  limit = PAGE;
  list.scrollTop = 0;
  openRow(matches.find((row) => row.id === id) ?? matches[0]);
}

function refilter() {
  applyFilters();
  remember();
}

function choose(row) {
  openRow(row);
  remember();
}

function drawList() {
  const drawRow = (row) => {
    const cells = Object.values(COLUMNS).map((cell) => cell(row));
    const attributes = { "aria-selected": row === opened, click: () => choose(row) };
    return html("tr", attributes, cells.map((cell) => html("td", {}, cell)));
  };
  const more = () => {
    limit += PAGE;
    drawList();
  };
  const header = Object.keys(COLUMNS).map((name) => html("th", {}, name));
  const body = html("tbody", {}, matches.slice(0, limit).map(drawRow));
  const table = html("table", {}, html("thead", {}, html("tr", {}, header)), body);
  list.replaceChildren(table, matches.length > limit ? html("button", { click: more }, "Show more") : "");
}

async function openRow(row) {
  opened = row;
  limit = Math.max(limit, matches.indexOf(row) + 1);
  drawList();
  reveal(list, list.querySelector("[aria-selected=true]"), 40);
  const scale = selects.colour?.value;
  legend?.replaceChildren(scaleLegend(scale));
  const lines = row && (await unpack(row.file.transcripts));
  if (row !== opened) return;
  const nothing = html("p", { class: "absent" }, "No rollout on this page matches these filters.");
  shown.replaceChildren(...(row ? drawTranscript(row, JSON.parse(lines[row.index]), scale) : [nothing]));
  shown.dataset.id = row?.id ?? "";
  shown.scrollTop = 0;
  reveal(shown, shown.querySelector(".gap-4"), 200);
}

// Brings a node to the middle of its pane, unless there is room below it. Unlike scrollIntoView, the page stays put.
function reveal(pane, node, room) {
  if (!node) return;
  const top = node.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (top < 30 || top > pane.clientHeight - room) pane.scrollTop += top - pane.clientHeight / 2;
}

function stepThroughList(event) {
  const next = matches[matches.indexOf(opened) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  choose(next);
}

// Writes the filters, the open rollout and the place on the page to the address, and marks its history entry as seen.
function remember(at = "rollouts") {
  const chosen = Object.entries(selects).filter(([, node]) => node.selectedIndex > 0);
  const filters = chosen.map(([name, node]) => [name, node.value]);
  history.replaceState("seen", "", `#${new URLSearchParams([...filters, ["open", opened?.id ?? ""], ["at", at]])}`);
}

function restore(state) {
  for (const [name, node] of Object.entries(selects)) {
    node.selectedIndex = Math.max([...node.options].findIndex((option) => option.value === state.get(name)), 0);
  }
  applyFilters(state.get("open"));
}

// An address either sets filters, or is the id of a place on the page and keeps them.
function follow() {
  const setsFilters = location.hash.includes("=");
  const place = document.getElementById(setsFilters ? (address().get("at") ?? "rollouts") : location.hash.slice(1));
  if (setsFilters) restore(address());
  if (!place) return history.replaceState("seen", "");
  remember(place.id);
  if (place.matches(".finding")) document.querySelector("#findings details")?.setAttribute("open", "");
  hideTip();
  place.scrollIntoView();
  (place.id === "rollouts" ? list : place).focus({ preventScroll: true });
}

const address = () => new URLSearchParams(location.hash.slice(1));
// After Back or Forward, the browser restores the scroll position itself.
addEventListener("hashchange", () => (history.state === "seen" ? restore(address()) : follow()));
if (!location.hash.includes("=")) restore(address());
follow();
