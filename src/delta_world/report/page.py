"""The whole page. Its words are written here; its scripts draw the charts and run the rollout browser."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files

from delta_world.core.formats import Record
from delta_world.monitoring.divergence import CORRUPTION_NATS
from delta_world.monitoring.panels import PANELS, Panel
from delta_world.report import charts, evaluated, overview, tables
from delta_world.report.earlier import window_of
from delta_world.report.guide import guide_panels
from delta_world.report.markup import Html, coloured, counted, tag
from delta_world.report.runs import Run

CHART_SCRIPTS = ("common.js", "charts.js")
_SCRIPTS = (*CHART_SCRIPTS, "transcript.js", "browser.js")

_SIGNAL_OF_RULE = {
    "first_step": "first_step_reward",
    "sampler_settings": "first_step_reward",
    "corruption": "corrupted_rollouts",
    "gen_kl_error": "gen_kl_error",
    "lost_family": "window_family_all_fail_ratio",
    "habit_drift": "window_ending_ratio",
    "entropy": "entropy_nats",
    "not_finite": "grad_norm",
    "observation_collapse": "observation_loss_nats",
    "environment_errors": "environment_errors",
    "stall": "rollout_seconds",
    "budget": "spent_dollars",
    "no_gain": "eval_pass_at_1",
    "no_signal": "eval_pass_at_1",
    "little_room": "eval_pass_at_1",
}
"""A finding is also marked on the panel that shows this signal."""


def render(runs: Sequence[Run]) -> str:
    panels = [*PANELS, *guide_panels(runs)]
    return document(", ".join(run.name for run in runs), _body(runs, panels), _data(runs, panels), _SCRIPTS)


def document(subject: str, body: Html, figures: Record, scripts: Sequence[str]) -> str:
    """One file that may load nothing else, and run no script but these."""
    script = "\n".join(map(_asset, scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title = tag("title", f"Delta World: {subject}")
    # No `<` is left in the data, so nothing in it can end the element that holds it.
    data = json.dumps(figures, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
{_encodable(title)}<style>{_asset("page.css")}</style></head>
{_encodable(body)}
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</html>
"""


def navigation(places: Mapping[str, str], names: Sequence[str]) -> Html:
    """Links to the page's sections, and the colours of its runs or arms."""
    return tag(
        "nav",
        tag("b", "Delta World"),
        (tag("a", words, href=f"#{place}") for place, words in places.items()),
        (coloured(name, index) for index, name in enumerate(names) if names[1:]),
        tag("span", f"written {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _encodable(text: str) -> str:
    """A folder's name, or a model's words in a finding, can hold half a character."""
    return text.encode(errors="replace").decode()


def _body(runs: Sequence[Run], panels: Sequence[Panel]) -> Html:
    results = [(run.name, *result) for run in runs for result in run.results]
    places = {"findings": "Findings", "panels": "Panels", **({"evaluations": "Evaluations"} if results else {})}
    places |= {"rollouts": "Rollouts", "details": "Steps and settings"}
    windows = " or ".join(map(str, sorted({window_of(run.settings) for run in runs})))
    main = tag(
        "main",
        tag("h1", counted(len(runs), "run")) if runs[1:] else None,
        (overview.standing(runs, index) for index in range(len(runs))),
        overview.findings(runs),
        tag("noscript", tag("p", "The charts and the rollouts need JavaScript.", class_="card quiet")),
        tag(
            "section",
            tag("h2", "Panels"),
            tag("p", f"By step; the window is the latest {windows} steps. Click a step to read its rollouts."),
            (_panel(panel, number, runs) for number, panel in enumerate(panels, 1)),
            id="panels",
        ),
        evaluated.section(results, several=len(runs) > 1) if results else None,
        tag(
            "section",
            tag("h2", "Rollouts"),
            tag("p", " ".join(_rollout_notes(runs)), id="held"),
            tag("div", id="browser", class_="card"),
            id="rollouts",
        ),
        tables.details(runs),
    )
    return tag("body", navigation(places, [run.name for run in runs]), main)


def _panel(panel: Panel, number: int, runs: Sequence[Run]) -> Html:
    levels = [mark["level"] for mark in _marks(panel, runs)]
    badges = (
        tag("a", counted(levels.count(level), noun), class_=f"badge {level}", href="#findings")
        for level, noun in {"stop": "stop", "warn": "warning"}.items()
        if level in levels
    )
    words = tag(
        "header",
        tag("h3", tag("span", str(number), class_="number"), panel.title),
        badges,
        tag("p", tag("b", "Healthy: "), panel.healthy),
        tag("p", panel.reading),
    )
    scores = tables.evaluations(runs) if panel.signals[0].source == "evaluation" else None
    return tag("article", words, tag("div", scores, class_="charts"), class_="panel card")


def _marks(panel: Panel, runs: Sequence[Run]) -> list[Record]:
    names = {signal.name for signal in panel.signals}
    return [
        {"run": index, "step": finding.step, "level": finding.level, "rule": finding.rule, "subject": finding.subject}
        for index, run in enumerate(runs)
        for finding in run.findings
        if _SIGNAL_OF_RULE.get(finding.rule) in names
    ]


def _rollout_notes(runs: Sequence[Run]) -> Iterator[str]:
    packs = [file.pack for run in runs for file in run.files if file.pack]
    held, total = sum(pack.held for pack in packs), sum(pack.total for pack in packs)
    if held < total:
        yield (
            f"This page holds a sample: {held:,} of {total:,} rollouts. It has every corrupted one and every one that"
            " a finding names; the others are spread over kinds and outcomes, so their shares are not the run's."
        )
    else:
        yield f"This page holds all {counted(total, 'rollout')}." if total else "No rollouts are stored yet."
    for run in runs:
        if damaged := [file.name for file in run.files if not file.pack]:
            yield f"In {run.name}, these files are damaged and left out: {', '.join(damaged)}."
        if run.files and not run.has_token_text:
            yield (
                f"The tokens of {run.name} are shown as squares below the text: their own text needs"
                " start/tokenizer.json in the run folder, and the tokenizers package."
            )


def _data(runs: Sequence[Run], panels: Sequence[Panel]) -> Record:
    return {
        "corruptionNats": CORRUPTION_NATS,
        "runs": [run.name for run in runs],
        "lastStep": max([1, *(run.done for run in runs), *(f.step for run in runs for f in run.findings)]),
        "panels": [
            {"charts": [charts.draw(chart, runs) for chart in panel.charts], "marks": _marks(panel, runs)}
            for panel in panels
        ],
        "files": [
            {"run": index, "name": file.name, "step": file.step, "evaluation": file.is_evaluation, **vars(file.pack)}
            for index, run in enumerate(runs)
            for file in run.files
            if file.pack
        ],
    }
