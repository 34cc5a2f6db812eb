// Draws what charts.py describes.

const withUnit = (value, unit) =>
  unit === "dollars" ? `$${figure(value, 4)}` : unit === "seconds" ? `${figure(value)} s` : figure(value, 4);

const tickWords = (tick, chart) =>
  chart.log && tick >= 1000 ? `1e${Math.round(Math.log10(tick))}` : withUnit(tick, chart.unit);

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough * 0.999);
}

function stepsBetween(low, high, step) {
  return Array.from({ length: Math.floor((high - low) / step + 1e-6) + 1 }, (_, index) => low + index * step);
}

// The small plots of one chart share an axis, so that they can be compared.
function verticalAxis(chart, intervals) {
  const lines = chart.plots.flatMap((plot) => plot.lines);
  const values = lines.flatMap((line) => (line.band ?? line.points).flatMap(([, ...own]) => own));
  if (chart.limit) values.push(chart.limit);
  const least = (list) => list.reduce((a, b) => Math.min(a, b), Infinity);
  const most = (list) => list.reduce((a, b) => Math.max(a, b), -Infinity);
  if (chart.log) {
    const powers = values.filter((value) => value > 0).map(Math.log10);
    const low = powers.length ? Math.floor(least(powers)) : 0;
    const span = Math.max(Math.ceil(most(powers)) - low, 1);
    const step = Math.ceil(span / intervals);
    const high = low + step * Math.ceil(span / step);
    const ticks = stepsBetween(low, high, step).map((power) => 10 ** power);
    return { ticks, place: (value) => (value > 0 ? (Math.log10(value) - low) / (high - low) : 0) };
  }
  const top = chart.unit === "share" ? 1 : Math.max(most(values), 0) || 1;
  const bottom = Math.min(least(values), 0);
  let step = chart.unit === "share" ? 1 / intervals : roundStep((top - bottom) / intervals);
  if (chart.unit === "number" && values.every(Number.isInteger)) step = Math.max(step, 1);
  const [low, high] = [step * Math.floor(bottom / step), step * Math.ceil(top / step)];
  return { ticks: stepsBetween(low, high, step), place: (value) => (value - low) / (high - low) };
}

const strokeOf = (line) => (line.start && !several ? "var(--muted)" : colour(line.colour));

function key(line) {
  return html("span", { class: `key${line.start ? " start" : ""}`, style: `--colour:${strokeOf(line)}` }, line.name);
}

function drawPlot(chart, plot, axis, marks, width, height) {
  const [left, right, top, bottom] = [chart.unit === "share" ? 30 : 40, width - 8, 9, height - 19];
  const timed = chart.x === "second";
  const moving = plot.lines.filter((line) => !line.start);
  const places = [...new Set(moving.flatMap((line) => line.points.map(([at]) => at)))];
  const last = timed ? Math.max(...places, 0.1) : data.lastStep;
  const x = (at) => left + ((right - left) * at) / last;
  const y = (value) => bottom - (bottom - top) * axis.place(value);
  const level = (value, attributes) => svg("line", { x1: left, x2: right, y1: y(value), y2: y(value), ...attributes });
  const upright = (at, attributes) => svg("line", { x1: x(at), x2: x(at), y1: top, y2: bottom, ...attributes });
  const isBad = (value) => chart.limit !== null && value > chart.limit;
  const tickStep = Math.max(roundStep(last / Math.max((right - left) / 42, 2)), timed ? 0 : 1);

  const through = (points) => points.map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const drawBand = (line) => {
    const around = [...line.band.map(([at, low]) => [at, low]), ...line.band.map(([at, , high]) => [at, high]).reverse()];
    return svg("polygon", { points: through(around), fill: strokeOf(line), class: "band" });
  };
  const drawLine = (line) => {
    const stroke = strokeOf(line);
    if (line.start) return level(line.points[0][1], { class: "start", stroke });
    const dots = line.points
      .filter(([, value]) => line.points.length <= 12 || isBad(value))
      .map(([at, value]) => {
        const look = isBad(value) ? { r: 3.5, class: "bad" } : { r: 2.5, fill: stroke };
        return svg("circle", { cx: x(at), cy: y(value), ...look });
      });
    return [svg("polyline", { points: through(line.points), stroke }), dots];
  };

  const cursor = upright(0, { class: "cursor", visibility: "hidden" });
  const nearest = (event) => {
    const pointer = event.clientX - event.currentTarget.getBoundingClientRect().left;
    return places.reduce((a, b) => (Math.abs(x(a) - pointer) <= Math.abs(x(b) - pointer) ? a : b), places[0] ?? 0);
  };
  const fileAt = (at) =>
    !timed && data.files.find((file) => file.step === at && file.evaluation === (chart.x === "evaluation"));
  const pointermove = (event) => {
    const at = nearest(event);
    fill(cursor, { x1: x(at), x2: x(at), visibility: "visible" }, []);
    const rows = plot.lines.map((line) => {
      const point = line.points.find(([own]) => line.start || own === at);
      return point && tipRow(key(line), withUnit(point[1], chart.unit));
    });
    const found = marks
      .filter((mark) => mark.step === at)
      .map((mark) => tipRow([several && runName(mark.run), ` ${mark.rule} ${mark.subject}`], mark.level));
    const hint = fileAt(at) && html("small", {}, "Click for its rollouts");
    showTip(event, html("h5", {}, timed ? `${figure(at)} s` : `Step ${at}`), rows, found, hint);
  };
  const pointerleave = () => {
    cursor.setAttribute("visibility", "hidden");
    hideTip();
  };
  const click = (event) => {
    const file = fileAt(nearest(event));
    if (file) follow(new URLSearchParams({ step: file.name }));
  };

  const label = `${chart.title} ${plot.name}`.trim();
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": label, pointermove, pointerleave, click },
    axis.ticks.map((tick) => [
      level(tick, { class: "grid" }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, tickWords(tick, chart)),
    ]),
    stepsBetween(0, last, tickStep).map((at) =>
      svg("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, withUnit(at, timed ? "seconds" : "number")),
    ),
    marks.map((mark) => upright(mark.step, { class: `mark ${mark.level}` })),
    chart.limit > 0 && [
      level(chart.limit, { class: "limit" }),
      svg("text", { x: left + 3, y: y(chart.limit) + 12, class: "limit" }, `limit ${figure(chart.limit)}`),
    ],
    plot.lines.filter((line) => line.band).map(drawBand),
    plot.lines.map(drawLine),
    cursor,
  );
}

// Step 1 is one figure a run, so it is a point on a scale from 0 to 1, with the range that noise explains.
function drawRange(range, run, width) {
  const x = (share) => 10 + (width - 20) * share;
  const pin = (share, y, words, attributes) => {
    const anchor = share < 0.12 ? "start" : share > 0.88 ? "end" : "middle";
    return svg("text", { x: x(share), y, "text-anchor": anchor, ...attributes }, `${words}: ${share.toFixed(3)}`);
  };
  const band = { y: 22, height: 12, rx: 6 };
  return svg(
    "svg",
    { width, height: 56, role: "img", "aria-label": `Step 1 of ${data.runs[run]}` },
    svg("rect", { ...band, x: x(0), width: x(1) - x(0), class: "track" }),
    "low" in range && svg("rect", { ...band, x: x(range.low), width: x(range.high) - x(range.low), class: "usual" }),
    range.start !== null && [
      svg("line", { x1: x(range.start), x2: x(range.start), y1: 18, y2: 39, class: "pin" }),
      pin(range.start, 52, "S0 on dev"),
    ],
    "reward" in range && [
      svg("circle", { cx: x(range.reward), cy: 28, r: 6, fill: colour(run), class: "step-one" }),
      pin(range.reward, 13, "step 1", { class: "strong" }),
    ],
  );
}

function rangeWords({ reward, low, high }) {
  if (reward === undefined) return "Step 1 has no reward yet.";
  if (low === undefined) return "The range needs the rollouts of S0's evaluation, which are not stored.";
  const inside = low <= reward && reward <= high;
  const verdict = html("b", { class: inside ? "good" : "bad" }, inside ? "Inside" : "Outside");
  return [verdict, ` the range of noise, ${low.toFixed(2)} to ${high.toFixed(2)}.`];
}

const painters = new Map();
const resized = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    target.replaceChildren(painters.get(target)(Math.max(contentRect.width, 100)));
  }
});

function canvas(height, paint) {
  const node = html("div", { class: "canvas", style: `height:${height}px` });
  painters.set(node, paint);
  resized.observe(node);
  return node;
}

// A finding is marked on the plot that is named after its subject, or else on every chart that has few plots.
function marksOf(panel, chart, plot) {
  const names = panel.charts.flatMap(({ plots = [] }) => plots.map(({ name }) => name));
  const belongs = (subject) => (subject && names.includes(subject) ? subject === plot.name : chart.plots.length < 5);
  return chart.x === "second" ? [] : panel.marks.filter((mark) => belongs(spaced(mark.subject)));
}

function drawChart(chart, panel) {
  const title = html("h4", {}, chart.title);
  if (chart.ranges) {
    const ranges = chart.ranges.map((range, run) => [
      canvas(56, (width) => drawRange(range, run, width)),
      html("p", { class: "verdict" }, several && [runName(run), " · "], rangeWords(range)),
    ]);
    return html("figure", { class: "ranges" }, title, html("div", {}, ranges));
  }
  const small = chart.plots.length > 1;
  const low = chart.plots.length > 3 && chart.x !== "evaluation";
  const [axis, height] = [verticalAxis(chart, low ? 2 : 4), low ? 88 : small ? 132 : 150];
  const plots = chart.plots.map((plot) => {
    const paint = (width) => drawPlot(chart, plot, axis, marksOf(panel, chart, plot), width, height);
    return html("div", {}, plot.name && html("h5", {}, plot.name), canvas(height, paint));
  });
  const { lines } = chart.plots[0];
  const startKey = lines.some((line) => line.start) && key({ name: "S0", start: true, colour: null });
  const legend = html("div", { class: "legend" }, small || several ? startKey : chart.legend && lines.map(key));
  const size = small ? `small span-${Math.min(chart.plots.length, 4)}` : "";
  return html("figure", { class: size }, html("figcaption", {}, title, legend), html("div", { class: "plots" }, plots));
}

document.querySelectorAll(".panel .charts").forEach((place, index) => {
  const panel = data.panels[index];
  const empty = panel.charts.filter((chart) => chart.plots?.length === 0);
  const drawn = panel.charts.filter((chart) => !empty.includes(chart));
  // Charts of one plot share a row, so they go together, ahead of those that fill a row with small plots.
  const wide = (chart) => Number(chart.plots?.length > 1);
  if (drawn.filter((chart) => !wide(chart)).length > 1) drawn.sort((a, b) => wide(a) - wide(b));
  place.prepend(...drawn.map((chart) => drawChart(chart, panel)));
  if (empty.length) {
    place.append(html("p", { class: "absent" }, `Not recorded: ${empty.map((chart) => chart.title).join("; ")}.`));
  }
});
