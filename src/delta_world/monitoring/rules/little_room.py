"""An S0 that solves so much that RL has little left to show. The study's largest warm start scored 0.77."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.readiness import Readiness, Verdict

LEVEL = "warn"


def on_start(history: History, readiness: Readiness) -> Iterator[Concern]:
    if readiness.verdict is Verdict.LITTLE_ROOM:
        yield Concern(
            f"S0 has little room left. {readiness.reason}",
            readiness.advice,
            mild=not readiness.sure or not history.settings.train.steps,
        )
