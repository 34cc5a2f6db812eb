"""A step's figures, gathered from the files in `measures/`. A figure with nothing to measure is `None`.

Besides its `SIGNALS`, a file has any of three functions, each of which gives some figures:

- `measure(groups)`, from the step's rollouts;
- `summarize(tallies)`, from the tallies of any groups: the step's, the window's, and those of S0's evaluation;
- `review(history)`, from the run so far, whose last step holds what the other two gave.
"""

import math
from collections.abc import Sequence
from typing import Any

from delta_world.core.discovery import public_modules
from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.monitoring.history import History
from delta_world.monitoring.tally import Tally, tally

MEASURES = public_modules("delta_world.monitoring.metrics")


def measure(groups: Groups) -> Record:
    """Every figure that a step's rollouts give by themselves. A group is the rollouts of one prompt."""
    tallies = [tally(group) for group in groups]
    return {**summarize(tallies), **_gather("measure", groups), "groups": tallies}


def summarize(tallies: Sequence[Tally]) -> Record:
    return _gather("summarize", tallies)


def review(history: History) -> Record:
    """The figures that set the last step against the steps before it and against S0."""
    return {
        "window": summarize(history.window),
        "start": {**summarize(history.start_tallies), "pass_at_1": history.start.get("pass_at_1")},
        **_gather("review", history),
    }


def add_step(history: History, figures: Record) -> Record:
    """Add a step's own figures to the history, and give its whole record. One that is not finite becomes `None`."""
    broken = [name for name, value in figures.items() if isinstance(value, float) and not math.isfinite(value)]
    record = {**figures, **dict.fromkeys(broken), "not_finite": len(broken), "not_finite_names": broken}
    history.steps.append(record)
    record.update(review(history))
    return record


def _gather(function: str, argument: Any) -> Record:
    parts = (getattr(module, function)(argument) for module in MEASURES if hasattr(module, function))
    return {name: figure for part in parts for name, figure in part.items()}
