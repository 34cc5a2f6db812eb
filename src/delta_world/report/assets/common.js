// What the other scripts share. They are joined into one module, in the order that page.py gives.

const data = JSON.parse(document.getElementById("data").textContent);
const several = data.runs.length > 1;

// Children that are strings become text, so nothing that a model wrote is ever read as markup.
function html(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const spaced = (name) => name.replaceAll("_", " ");
const colour = (index) => (index === null ? "--ink" : `--series-${index % 8}`);
const runName = (run, words = data.runs[run]) =>
  html("span", { class: "run-name", title: data.runs[run], style: `--colour:var(${colour(run)})` }, words);

function findingName({ run, rule, subject }) {
  const about = spaced(subject.replace(/^\S+/, (word) => data.families[word] ?? word));
  return `${several ? `${data.runs[run]}: ` : ""}${rule} ${about}`.trim();
}

function number(value, digits = 3) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (size && (size < 0.001 || size >= 1e6)) return value.toExponential(1).replace(".0e", "e").replace("e+", "e");
  return size >= 1000 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(digits)));
}

const tip = document.getElementById("tip");

function showTip(event, ...content) {
  tip.replaceChildren(html("div", {}, ...content));
  tip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tip;
  const right = event.clientX + 16;
  tip.style.left = `${right + width < innerWidth - 16 ? right : Math.max(event.clientX - width - 16, 0)}px`;
  tip.style.top = `${Math.max(Math.min(event.clientY + 16, innerHeight - height - 8), 0)}px`;
}

function hideTip() {
  tip.hidden = true;
}

const tipRow = (name, value) => html("div", { class: "row" }, html("span", {}, name), html("b", {}, value));

// On a narrow screen, the cells of a wide table are stacked, each under the name of its column.
for (const cell of document.querySelectorAll(".table td")) {
  cell.dataset.label = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
}
