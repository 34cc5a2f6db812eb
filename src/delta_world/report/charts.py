"""From a panel's charts to the lines that the page draws."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.monitoring.catalog import SIGNALS
from delta_world.monitoring.history import tallies_of
from delta_world.monitoring.panels import Chart
from delta_world.report.runs import Run

_MOST_LINES = 6


@dataclass
class _Line:
    run: int
    name: str
    label: str
    """The family, kind or habit, if its signal has one."""
    is_start: bool
    """It is S0's level, to hold the other lines of its label against."""
    points: list[tuple[float, float]]
    band: list[tuple[float, float, float]] = field(default_factory=list)
    """Of an arm: at each place, its lowest and its highest seed."""


def draw(chart: Chart, runs: Sequence[Run]) -> Record:
    """One plot if its lines can be told apart there, and else a small plot for each, with the runs laid over it."""
    signals = list(chart.series.values())
    if SIGNALS["first_step_low_reward"] in signals:
        return {"title": chart.title, "ranges": [_first_step(run) for run in runs]}
    is_live = signals[0].source == "live"
    lines = [line for i, run in enumerate(runs) for line in (_activity if is_live else _lines)(chart, run, i)]
    return _plots(chart, lines, [run.name for run in runs])


def draw_arms(chart: Chart, arms: Mapping[str, Sequence[Run]]) -> Record:
    """As `draw`, with each arm's seeds as one line."""
    lines = [line for index, runs in enumerate(arms.values()) for line in _over_seeds(chart, runs, index)]
    return _plots(chart, lines, list(arms))


def _over_seeds(chart: Chart, runs: Sequence[Run], index: int) -> Iterator[_Line]:
    values: dict[tuple[str, str], dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for line in (line for run in runs for line in _lines(chart, run, index)):
        for step, value in line.points:
            values[line.name, line.label][step].append(value)
    for (name, label), by_step in values.items():
        steps = sorted(by_step.items())
        band = [(step, min(own), max(own)) for step, own in steps if runs[1:]]
        yield _Line(index, name, label, False, [(step, float(f"{fmean(own):.6g}")) for step, own in steps], band)


def _plots(chart: Chart, lines: list[_Line], runs: Sequence[str]) -> Record:
    signals = list(chart.series.values())
    is_live = signals[0].source == "live"
    if any({"family", "kind"} & {*signal.labels} for signal in signals):
        lines.sort(key=lambda line: line.label)
    names = list({line.name: line.label for line in lines if not line.is_start}.items())
    if len(runs) == 1 and len(lines) <= _MOST_LINES and not any(line.is_start and line.label for line in lines):
        plots = [{"name": "", "lines": list(_together(lines))}]
    else:
        plots = [
            {"name": name if names[1:] or label else "", "lines": list(_overlaid(lines, name, label, runs))}
            for name, label in names
        ]
    return {
        "title": "Episodes through the last step's rollout" if is_live else chart.title,
        "x": "second" if is_live else signals[0].source,
        "unit": chart.unit,
        "log": chart.log_scale,
        "limit": chart.limit,
        "legend": len(lines) > 1 or any(line.label for line in lines),
        "plots": plots if names else [],
    }


def _together(lines: Sequence[_Line]) -> Iterator[Record]:
    """A total among its parts has no colour, so that a family has the same one in every chart."""
    colours, has_parts = count(), any(line.label for line in lines)
    return (_drawn(line, line.name, None if has_parts and not line.label else next(colours)) for line in lines)


def _overlaid(lines: Sequence[_Line], name: str, label: str, runs: Sequence[str]) -> Iterator[Record]:
    for line in lines:
        if line.label == label if line.is_start else line.name == name:
            own = "S0" if line.is_start else name
            yield _drawn(line, f"{runs[line.run]}{', S0' * line.is_start}" if runs[1:] else own, line.run)


def _drawn(line: _Line, name: str, colour: int | None) -> Record:
    points = line.points[-1:] if line.is_start else line.points
    band = {"band": line.band} if line.band else {}
    return {"name": name, "colour": colour, "start": line.is_start, "points": points, **band}


def _lines(chart: Chart, run: Run, index: int) -> Iterator[_Line]:
    family_of = {group["kind"]: group["family"] for group in tallies_of(run.steps)}
    for legend, signal in chart.series.items():
        by_label = defaultdict(list)
        for record in run.steps if signal.source == "step" else run.evaluations:
            for point in signal.points(record):
                words = [family_of.get(point.labels.get("kind", ""), ""), *point.labels.values()]
                label = " ".join(words).replace("_", " ").strip()
                by_label[label].append((record["step"], float(f"{point.value:.6g}")))
        for label, points in by_label.items():
            yield _Line(index, label or legend, label, signal.key.startswith("start."), points)


def _activity(chart: Chart, run: Run, index: int) -> Iterator[_Line]:
    """A file has no present moment, so live figures are shown as the last step recorded them."""
    if run.steps and (activity := run.steps[-1].get("activity")) and activity["t"]:
        for legend, signal in chart.series.items():
            yield _Line(index, legend, "", False, list(zip(activity["t"], activity[signal.key], strict=False)))


def _first_step(run: Run) -> Record:
    names = {"reward": "first_step_reward", "low": "first_step_low_reward", "high": "first_step_high_reward"}
    figures = {
        key: p.value for key, name in names.items() for line in run.steps[:1] for p in SIGNALS[name].points(line)
    }
    return {**figures, "start": run.start.get("pass_at_1")}
