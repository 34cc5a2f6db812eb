// What the other scripts share. They are joined into one module, in the order that page.py gives.

const data = JSON.parse(document.getElementById("data").textContent);
const several = data.runs.length > 1;

// Children that are strings become text, so nothing that a model wrote is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const html = (name, attributes = {}, ...children) => fill(document.createElement(name), attributes, children);
const svg = (name, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

const spaced = (name) => name.replaceAll("_", " ");
const colour = (index) => (index === null ? "var(--ink)" : `var(--series-${index % 8})`);
const runName = (run, words = data.runs[run]) =>
  html("span", { class: "run-name", title: data.runs[run], style: `--colour:${colour(run)}` }, words);

function figure(value, digits = 3) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (size && (size < 0.001 || size >= 1e6)) return value.toExponential(1).replace(".0e", "e").replace("e+", "e");
  return size >= 1000 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(digits)));
}

const tip = document.body.appendChild(html("div", { id: "tip", role: "tooltip", hidden: "" }));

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

for (const name of document.querySelectorAll("[data-colour]")) {
  name.style.setProperty("--colour", colour(name.dataset.colour));
}
