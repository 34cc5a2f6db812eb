"""Comparing stretches of a run. The unit is a group, because the rollouts of one prompt are far from independent."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.monitoring.history import History
from delta_world.monitoring.metrics.reward import mean_of

_FEWEST_GROUPS = 8
_STANDARD_ERRORS = 3


def clearly_below(low: Sequence[float], high: Sequence[float]) -> bool:
    """Whether one set of groups' rates is too far below another's for chance."""
    if min(len(low), len(high)) < _FEWEST_GROUPS:
        return False
    return fmean(high) - fmean(low) > _STANDARD_ERRORS * sqrt(squared_error(low) + squared_error(high))


def squared_error(values: Sequence[float]) -> float:
    """Of the mean. One more value at a distance of 1 is assumed, so that a few equal values do not look certain."""
    mean = fmean(values)
    return (sum((value - mean) ** 2 for value in values) + 1) / len(values) ** 2


def latest(history: History) -> list[Record]:
    return history.steps[-history.settings.guard.window :]


def earlier_windows(history: History) -> Iterator[list[Record]]:
    """The steps before the latest window, cut into windows from step 1. The last may be as short as half of one."""
    size = history.settings.guard.window
    before = history.steps[:-size]
    return (before[first : first + size] for first in range(0, len(before) - (size - 1) // 2, size))


def average(steps: Sequence[Record], key: str) -> float | None:
    return mean_of(step.get(key) for step in steps)


def span(steps: Sequence[Record]) -> str:
    return f"steps {steps[0]['step']}-{steps[-1]['step']}" if steps[1:] else f"step {steps[0]['step']}"
