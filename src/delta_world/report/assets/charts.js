// Draws with Plotly what charts.py describes. Plotly reads some markup in text, so it is given numbers alone, and names
// are shown by our own legends and tooltip.

const withUnit = (value, unit) =>
  unit === "dollars" ? `$${number(value, 4)}` : unit === "seconds" ? `${number(value)} s` : number(value, 4);
const themed = (variable) => getComputedStyle(document.body).getPropertyValue(variable);
const key = (line) =>
  html("span", { class: line.start ? "key start" : "key", style: `--colour:var(${colour(line.colour)})` }, line.name);

// The small plots of one chart share a range, so that they can be compared. A logarithmic one is in powers of ten.
function verticalRange(chart) {
  if (chart.unit === "share") return [0, 1];
  const lines = chart.plots.flatMap((plot) => plot.lines);
  const values = lines.flatMap((line) => [...line.band, ...line.points].flatMap(([, ...own]) => own));
  const sorted = [...values, chart.limit ?? 0].filter((value) => !chart.log || value > 0).sort((a, b) => a - b);
  if (!chart.log) return [sorted[0], sorted.at(-1) || 1];
  const low = Math.floor(Math.log10(sorted[0] ?? 1));
  return [low, Math.max(Math.ceil(Math.log10(sorted.at(-1) ?? 1)), low + 1)];
}

function traces(chart, line, floor) {
  const color = themed(colour(line.colour));
  const through = (points) => ({ x: points.map(([at]) => at), y: points.map(([, value]) => Math.max(value, floor)) });
  if (line.start) {
    const level = [0, data.lastStep].map((at) => [at, line.points[0][1]]);
    return { ...through(level), mode: "lines", line: { color, width: 1.5, dash: "2px,3px" }, hoverinfo: "skip" };
  }
  const outline = [...line.band, ...line.band.map(([at, , high]) => [at, high]).reverse()];
  const filled = { mode: "none", fill: "toself", fillcolor: color, opacity: 0.13 };
  const band = { ...through(outline), ...filled, hoverinfo: "skip" };
  const mode = line.points.length > 12 ? "lines" : "lines+markers";
  const curve = { ...through(line.points), mode, line: { color, width: 1.75 }, marker: { size: 5 }, hoverinfo: "none" };
  const over = line.points.filter(([, value]) => chart.limit !== null && value > chart.limit);
  const bad = { ...through(over), mode: "markers", marker: { color: themed("--stop"), size: 8 }, hoverinfo: "skip" };
  return [band, curve, bad].filter((trace) => trace.x.length);
}

// A finding is marked on the plot of its subject, or else on every chart that has few plots.
function marksOf(panel, chart, plot) {
  const isOf = (subject) => (own) => own.name && own.lines[0].subject === subject;
  const hasPlot = (subject) => subject && panel.charts.some(({ plots }) => plots.some(isOf(subject)));
  const belongs = ({ subject }) => (hasPlot(subject) ? isOf(subject)(plot) : chart.plots.length < 5);
  return data.findings.filter((found) => chart.source !== "live" && panel.marks.includes(found.id) && belongs(found));
}

function layout(chart, [low, high], marks) {
  const [timed, room] = [chart.source === "live", (high - low) / 25];
  const axis = { fixedrange: true, zeroline: false, gridcolor: themed("--line"), nticks: 5, exponentformat: "e" };
  const cursor = { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid", spikecolor: "gray" };
  const steps = { range: [-0.02 * data.lastStep, 1.03 * data.lastStep], dtick: data.lastStep < 5 ? 1 : undefined };
  const units = { tickprefix: chart.unit === "dollars" ? "$" : "", ticksuffix: chart.unit === "seconds" ? " s" : "" };
  const isCount = chart.unit === "number" && Number.isInteger(high) && high < 4;
  const scale = chart.log ? { type: "log", dtick: Math.ceil((high - low) / 4) } : { dtick: isCount ? 1 : undefined };
  const shapes = marks.map(({ step, level }) => {
    const line = { color: themed(`--${level}`), width: 5 };
    return { type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, line, opacity: 0.25 };
  });
  if (chart.limit) {
    const line = { color: themed("--stop"), width: 1, dash: "dash" };
    const label = { text: `limit ${chart.limit}`, textposition: "start", yanchor: "top", font: { color: line.color } };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: chart.limit, y1: chart.limit, line, label });
  }
  return {
    xaxis: { ...axis, ...cursor, ...(timed ? { ticksuffix: " s", rangemode: "tozero" } : steps), showgrid: false },
    yaxis: { ...axis, ...units, ...scale, range: [low - room, high + room], automargin: true, ticklabelstandoff: 4 },
    margin: { l: 30, r: 8, t: 6, b: 20 },
    font: { size: 11, color: themed("--muted"), family: themed("font-family") },
    paper_bgcolor: themed("--card"),
    plot_bgcolor: themed("--card"),
    showlegend: false,
    dragmode: false,
    hovermode: "x",
    hoverdistance: -1,
    shapes,
  };
}

function describe(place) {
  const [panel, chart, plot] = place.dataset.plot.split(" ");
  const own = data.panels[panel].charts[chart];
  return { chart: own, plot: own.plots[plot], marks: marksOf(data.panels[panel], own, own.plots[plot]) };
}

function draw(place) {
  // Plotly is slow to start, so it is run only when the first plot is needed.
  if (!window.Plotly) document.body.append(html("script", {}, document.getElementById("plotly").textContent));
  const { chart, plot, marks } = describe(place);
  const range = verticalRange(chart);
  const lines = plot.lines.flatMap((line) => traces(chart, line, chart.log ? 10 ** range[0] : -Infinity));
  Plotly.newPlot(place, lines, layout(chart, range, marks), { displayModeBar: false, responsive: true });
  const files = data.files.filter((file) => chart.source === (file.evaluation ? "evaluation" : "step"));
  const fileAt = (step) => files.find((file) => file.step === step);
  place.on("plotly_hover", ({ event, points: [{ x }] }) => {
    const values = plot.lines.map((line) => {
      const point = line.points.find(([at]) => line.start || at === x);
      return point && tipRow(key(line), withUnit(point[1], chart.unit));
    });
    const found = marks.filter((mark) => mark.step === x).map((mark) => tipRow(findingName(mark), mark.level));
    const title = html("h5", {}, chart.source === "live" ? `${number(x)} s` : `Step ${x}`);
    showTip(event, title, values, found, fileAt(x) && html("small", {}, "Click for its rollouts"));
  });
  place.on("plotly_unhover", hideTip);
  place.on("plotly_click", ({ points: [{ x }] }) => {
    if (fileAt(x)) location.hash = new URLSearchParams({ step: fileAt(x).name });
  });
}

for (const figure of document.querySelectorAll("figure:has(.plot)")) {
  const { chart, plot } = describe(figure.querySelector(".plot"));
  const isShared = several || chart.plots.length > 1;
  const start = plot.lines.some((line) => line.start) ? [{ name: "SFT checkpoint", start: true, colour: null }] : [];
  const named = isShared ? start : plot.lines.filter((line) => plot.lines.length > 1 || line.subject);
  figure.firstElementChild.append(...named.map(key));
}

// A page can have a hundred plots, so each is drawn when it comes into view.
const places = document.querySelectorAll(".plot");
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting && !target.data) draw(target);
});
places.forEach((place) => watcher.observe(place));
addEventListener("beforeprint", () => places.forEach(draw));
matchMedia("(prefers-color-scheme: dark)").onchange = () => places.forEach((place) => place.data && draw(place));
