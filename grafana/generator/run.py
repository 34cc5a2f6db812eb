"""One run: how it stands, then its eight panels, and the guide's."""

from collections.abc import Iterator
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from delta_world.monitoring.catalog import PREFIX
from delta_world.monitoring.exporters.prometheus import curve_metric
from delta_world.monitoring.panels import GUIDE_PANEL, PANELS, Chart, Panel

from . import parts
from .queries import STARTED, last, named, table

_RUN = 'run="$run"'


def dashboard() -> Dashboard:
    board = parts.board("run", "run", "Is this run going wrong?", "24h")
    board.with_variable(parts.variable("run", STARTED, several=False))
    board.with_variable(parts.variable("family", f"{PREFIX}window_family_reward{{{_RUN}}}", several=False))
    for panel in _overview():
        board.with_panel(panel)
    for number, panel in enumerate(PANELS, 1):
        board.with_row(Row(f"{number}. {panel.title}"))
        board.with_panel(parts.note(f"**Healthy:** {panel.healthy}  \n{panel.reading}"))
        for chart in _charts(panel):
            board.with_panel(chart)
    # Folded, since most runs have no guide.
    guide = Row(f"{GUIDE_PANEL.title} (with guide.enabled)").collapsed(True)
    for chart in _charts(GUIDE_PANEL):
        guide.with_panel(chart)
    return board.with_row(guide)


def _charts(panel: Panel) -> Iterator[Any]:
    by_family = [chart for chart in panel.charts if any(m.labels == ("family",) for m in chart.series.values())]
    others = len(panel.charts) - len(by_family)
    for chart in panel.charts:
        meanings = "\n".join(f"- **{legend}**: {metric.help}" for legend, metric in chart.series.items())
        drawn = _chart(chart, f"Healthy: {panel.healthy}\n\n{meanings}", of_one_family=panel is not GUIDE_PANEL)
        yield parts.ranked(drawn) if chart in by_family else drawn.span(24 // others if others <= 4 else 8).height(8)


def _overview() -> list[Any]:
    def latest(name: str, *by: str) -> str:
        return last(PREFIX + name, _RUN, by)

    state = {"{{arm}}: {{state}}": f"{latest('run_state', 'arm', 'state')} == 1"}
    steps = {"done": f"{latest('step')} or 0 * {latest('planned_steps')}", "planned": latest("planned_steps")}
    hours = {"spent": latest("spent_seconds"), "projected": latest("projected_seconds")}
    money = {"spent": latest("spent_dollars"), "projected": latest("projected_dollars")}
    none = f'label_replace(0 * {latest("planned_steps")}, "rule", "none so far", "", "")'
    found = f"{latest('guard_finding_step', 'rule', 'level', 'subject')} or on (run) {none}"
    return [
        parts.stats("State", "As of the last scrape.", state, "number", names_only=True).span(6),
        parts.stats("Steps", "Done, and planned in all.", steps, "number").span(6),
        parts.stats("Time", "Over all resumptions, and to the end at the latest pace.", hours, "seconds").span(6),
        parts.stats("Cost", "From cost.gpu_hour_price and every GPU held.", money, "dollars").span(6),
        parts.rows(
            "The guard's findings",
            "Each rule's latest. The log and report.html say which rollouts show it, and what to try.",
            f"max by (rule, level, subject) ({found})",
            Value="step",
        )
        .span(24)
        .height(5),
    ]


def _chart(chart: Chart, about: str, *, of_one_family: bool) -> Any:
    """With `of_one_family`, kinds and commands are only those of the chosen family: there may be a hundred in all."""
    series = chart.series.items()
    if all(metric.source == "live" for _, metric in series):
        live = {legend: f"max({metric.prometheus_name}{{{_RUN}}})" for legend, metric in series}
        return parts.by_time(chart.title, about, live, chart.unit)
    if all(metric.key.startswith(("start.", "first_step.")) and not metric.labels for _, metric in series):
        fixed = {legend: last(metric.prometheus_name, _RUN) for legend, metric in series}
        return parts.stats(chart.title, about, fixed, chart.unit)
    title, only, lines = chart.title, "", []
    if of_one_family and any({"kind", "command"} & {*metric.labels} for _, metric in series):
        title, only = f"{title}: $family", 'family=~"$family|"'
    for legend, metric in series:
        labels = ("family", "kind") if "kind" in metric.labels else metric.labels
        lines.append(named(last(curve_metric(metric), _RUN, ["step", *labels], only), legend, labels))
    return parts.by_step(title, about, table("step", lines), chart.unit, log=chart.log_scale, limit=chart.limit)
