"""From a panel's charts to the lines that the page draws."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.monitoring.panels import GUIDE_PANEL, Chart, Panel
from delta_world.report.runs import Run

_MOST_LINES = 6
_METRIC_OF_RULE = {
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
    "no_mixed_groups": "window_mixed_ratio",
    "no_signal": "eval_pass_at_1",
    "little_room": "eval_pass_at_1",
}
"""A finding is also marked on the panel that shows this metric."""


@dataclass
class _Line:
    run: int
    name: str
    points: list[tuple[float, float]]
    subject: str = ""
    """The family, kind or habit that it is about, as a finding would give it."""
    start: bool = False
    """It is the SFT checkpoint's level, to hold the other lines of its subject against."""
    band: Sequence[tuple[float, float, float]] = ()
    """Of an arm: at each step, its lowest and its highest seed."""


def guide_panels(runs: Sequence[Run]) -> list[Panel]:
    return [GUIDE_PANEL] if any("guide" in line for run in runs for line in run.steps) else []


def draw_panel(panel: Panel, runs: Sequence[Run], findings: Sequence[Record]) -> Record:
    metrics = {metric.name for chart in panel.charts for metric in chart.series.values()}
    marks = [finding["id"] for finding in findings if _METRIC_OF_RULE.get(finding["rule"]) in metrics]
    return {**vars(panel), "charts": [_draw(chart, runs) for chart in panel.charts], "marks": marks}


def _draw(chart: Chart, runs: Sequence[Run]) -> Record:
    if any(metric.name == "first_step_low_reward" for metric in chart.series.values()):
        return {"title": chart.title, "ranges": [_first_step(chart, run) for run in runs], "plots": []}
    lines = [line for index, run in enumerate(runs) for line in _lines(chart, run, index)]
    return _plots(chart, lines, [run.name for run in runs])


def draw_arms(chart: Chart, arms: Mapping[str, Sequence[Run]]) -> Record:
    """With each arm's seeds as one line."""
    lines = [line for index, runs in enumerate(arms.values()) for line in _over_seeds(chart, runs, index)]
    return _plots(chart, lines, list(arms))


def _over_seeds(chart: Chart, runs: Sequence[Run], index: int) -> Iterator[_Line]:
    values: dict[tuple[str, str], dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for line in (line for run in runs for line in _lines(chart, run, index)):
        for step, value in line.points:
            values[line.name, line.subject][step].append(value)
    for (name, subject), by_step in values.items():
        steps = sorted(by_step.items())
        band = [(step, min(own), max(own)) for step, own in steps if runs[1:]]
        yield _Line(index, name, [(step, float(f"{fmean(own):.6g}")) for step, own in steps], subject, band=band)


def _plots(chart: Chart, lines: list[_Line], runs: Sequence[str]) -> Record:
    """One plot if its lines can be told apart there, and else a small plot for each, with the runs laid over it."""
    metrics = list(chart.series.values())
    if any({"family", "kind"} & {*metric.labels} for metric in metrics):
        lines.sort(key=lambda line: line.subject)
    subjects = {line.name: line.subject for line in lines if not line.start}
    if len(runs) == 1 and len(lines) <= _MOST_LINES and not any(line.start and line.subject for line in lines):
        plots = [{"name": "", "lines": list(_together(lines))}]
    else:
        plots = [
            {"name": name if len(subjects) > 1 or subject else "", "lines": list(_overlaid(lines, name, subject, runs))}
            for name, subject in subjects.items()
        ]
    return {
        "title": "Episodes through the last step's rollout" if metrics[0].source == "live" else chart.title,
        "source": metrics[0].source,
        "unit": chart.unit,
        "log": chart.log_scale,
        "limit": chart.limit,
        "plots": plots if subjects else [],
    }


def _together(lines: Sequence[_Line]) -> Iterator[Record]:
    """A total among its parts has no colour, so that a family has the same one in every chart."""
    colours, has_parts = count(), any(line.subject for line in lines)
    for line in lines:
        yield {**vars(line), "colour": None if line.start or (has_parts and not line.subject) else next(colours)}


def _overlaid(lines: Sequence[_Line], name: str, subject: str, runs: Sequence[str]) -> Iterator[Record]:
    for line in lines:
        if line.start and line.subject == subject:
            own = {"name": f"{runs[line.run]}, SFT checkpoint", "colour": line.run} if runs[1:] else {}
            yield {**vars(line), "name": "SFT checkpoint", "colour": None, **own}
        elif not line.start and line.name == name:
            yield {**vars(line), "name": runs[line.run] if runs[1:] else name, "colour": line.run}


def _lines(chart: Chart, run: Run, index: int) -> Iterator[_Line]:
    for legend, metric in chart.series.items():
        if metric.source == "live":  # A file has no present moment, so these are shown as the last step recorded them.
            if run.steps and (activity := run.steps[-1].get("activity")) and activity["t"]:
                yield _Line(index, legend, list(zip(activity["t"], activity[metric.key], strict=False)))
            continue
        by_labels, is_start = defaultdict(list), metric.key.startswith("start.")
        for record in run.steps if metric.source == "step" else run.evaluations:
            for point in metric.points(record):
                labels = dict(point.full_labels)
                family = labels.pop("family", "")
                by_labels[family, " ".join(labels.values())].append((record["step"], float(f"{point.value:.6g}")))
        for (family, rest), points in by_labels.items():
            name = ": ".join(filter(None, [family and CATALOG.family_label(family), rest.replace("_", " ")]))
            yield _Line(
                index, name or legend, points[-1:] if is_start else points, f"{family} {rest}".strip(), is_start
            )


def _first_step(chart: Chart, run: Run) -> Record:
    """Step 1's `reward`, the `low` and `high` ends of its range, and the SFT checkpoint's `pass_at_1`."""
    values = {"pass_at_1": run.start.get("pass_at_1")}
    for metric in chart.series.values():
        values |= {
            metric.key.rpartition(".")[2]: point.value for line in run.steps[:1] for point in metric.points(line)
        }
    return values
