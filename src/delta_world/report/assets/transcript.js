// Shows one rollout, as rollouts.py describes it.

const SPEAKERS = { system: "System", user: "Task", tool: "Tool result", harness: "Harness" };
const MARKUP = /<\/?(tool_call|function|parameter)(=\w+)?>|<\|\w+\|>/g;

// Each scale is the least number of nats for each shade, from the faintest.
const SCALES = {
  gap: { name: "gap to the trainer", from: [0.01, 0.1, 1, data.corruptionNats], field: "gaps" },
  nll: { name: "negative log-probability", from: [0.01, 0.1, 1, 3], field: "sampler" },
};

function shade(scale, thousandths) {
  const depth = SCALES[scale].from.filter((least) => Math.abs(thousandths) > least * 1000).length;
  return depth ? `${scale}-${depth}` : "";
}

function scaleLegend(scale) {
  const steps = SCALES[scale].from.map((nats, i) => html("span", { class: `${scale}-${i + 1}` }, `> ${nats}`));
  return html("span", { class: "scale" }, steps, "nats");
}

function tokenTip(block, index) {
  const sampler = block.sampler[index] / 1000;
  const gap = block.gaps?.[index] / 1000;
  const trainer = block.gaps
    ? [tipRow("trainer", (sampler + gap).toFixed(3)), tipRow("gap", Math.abs(gap).toFixed(3))]
    : html("small", {}, "The trainer did not score this rollout");
  return [html("h5", {}, "Log-probability"), tipRow("sampler", sampler.toFixed(3)), trainer];
}

// The chat format's own markup is faint, so that the SQL stands out. Gives each token's text in parts.
function withFaintMarkup(texts) {
  const edges = [...texts.join("").matchAll(MARKUP)].flatMap((match) => [match.index, match.index + match[0].length]);
  let [at, next] = [0, 0];
  return texts.map((text) => {
    const [start, parts] = [at, []];
    while (at < start + text.length) {
      while (edges[next] <= at) next++;
      const end = Math.min(edges[next] ?? Infinity, start + text.length);
      const part = text.slice(at - start, end - start);
      parts.push(next % 2 ? html("i", {}, part) : part);
      at = end;
    }
    return parts;
  });
}

function tokens(block, scale) {
  const texts = withFaintMarkup(block.tokens ?? []);
  const values = block[SCALES[scale].field] ?? block.sampler.map(() => 0);
  const spans = [];
  let worst = null;
  values.forEach((value, index) => {
    // The tokens of one character are shown as one, by the worst of them.
    if (worst === null || Math.abs(value) > Math.abs(values[worst])) worst = index;
    if (block.tokens?.[index] === "") return;
    spans.push(html("span", { class: `token ${shade(scale, values[worst])}`, "data-index": worst }, texts[index]));
    worst = null;
  });
  const pointermove = (event) => {
    const { index } = event.target.dataset;
    return index ? showTip(event, tokenTip(block, index)) : hideTip();
  };
  const events = { pointermove, pointerleave: hideTip };
  return block.tokens ? html("pre", events, spans) : html("div", { ...events, class: "squares" }, spans);
}

function drawBlock(block, scale) {
  const isTurn = block.role === "assistant";
  const speaker = isTurn ? `Turn ${block.turn}` : (SPEAKERS[block.role] ?? block.role);
  const content = html("div", {}, block.text && html("pre", {}, block.text), isTurn && scale && tokens(block, scale));
  return html("div", { class: `block ${block.role}` }, html("h5", {}, speaker), content);
}

function onsetWords({ turn, tokens_into_turn: into, after_tool_result: afterTool }) {
  const where = into ? `${into} token${into > 1 ? "s" : ""} into turn ${turn}` : `on the first token of turn ${turn}`;
  return `The corruption began ${where}, ${afterTool ? "right" : "not right"} after a tool result.`;
}

function drawTranscript(row, transcript, scale) {
  const { blocks, onset, clipped, reason } = transcript;
  const source = `${row.file.name}, line ${row.line}`;
  return [
    html(
      "header",
      {},
      html("h4", {}, outcomeBadge(row), row.task, html("span", {}, `${taskName(row)} · ended: ${spaced(row.ending)}`)),
      row.reward > 0 && row.reward < 1 && html("p", {}, `Reward ${number(row.reward)}. Only 1 is a pass.`),
      html("p", {}, html("b", {}, row.outcome === "environment error" ? "Error: " : "Verifier: "), reason),
      onset && html("p", { class: "bad" }, onsetWords(onset)),
      clipped && html("p", {}, "Only a stretch of it is on this page. Its file has the whole."),
      row.gap === null && blocks.length > 0 && html("p", {}, "The trainer did not score it, so it has no gaps."),
      html("p", { class: "source" }, several && [runName(row.file.run), " "], html("code", {}, source)),
    ),
    ...blocks.map((block) => drawBlock(block, scale)),
  ];
}
