"""A loss, or any other figure, that is infinite or not a number."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History

LEVEL = "stop"
REPEAT_AFTER = 10


def on_step(history: History) -> Iterator[Concern]:
    if names := history.last["not_finite_names"]:
        yield Concern(
            f"Step {history.last['step']} gave figures that are not finite: {', '.join(names)}.",
            "An update with such a loss or gradient is not applied. If it happens again from the last checkpoint,"
            " start a new run with a lower train.learning_rate, or a lower λ.",
        )
