"""A budget of hours or money that is used up, over all resumptions."""

from collections.abc import Iterator

from delta_world.core.formats import Record
from delta_world.monitoring.concern import Concern, Moment
from delta_world.monitoring.exporter import RunState
from delta_world.monitoring.history import History

LEVEL = "stop"
ALWAYS_STOPS = True

_BUDGETS = {
    "max_hours": ("spent_s", 3600, "hours"),
    "max_gpu_hours": ("spent_gpu_s", 3600, "GPU hours"),
    "max_dollars": ("spent_dollars", 1, "dollars"),
}


def on_step(history: History) -> Iterator[Concern]:
    yield from _overspent(history, history.last)


def on_clock(history: History, moment: Moment) -> Iterator[Concern]:
    # A step is let finish, so that it can be saved.
    if moment.state is not RunState.TRAINING:
        yield from _overspent(history, moment.figures)


def _overspent(history: History, figures: Record) -> Iterator[Concern]:
    last = history.last if history.steps else {}
    growth = last["projected_s"] / last["spent_s"] if "projected_s" in last else 2
    for setting, (key, scale, unit) in _BUDGETS.items():
        budget, spent = getattr(history.settings.cost, setting), figures[key] / scale
        if budget is not None and spent >= budget:
            yield Concern(
                f"The run has used {spent:.3g} {unit} of its budget of {budget:g} (cost.{setting}),"
                f" with {len(history.steps)} of {history.settings.train.steps} steps done.",
                "To go on, raise the budget.",
                subject=setting,
                remedy={f"cost.{setting}": f"{1.25 * growth * spent:.3g}"},
            )
