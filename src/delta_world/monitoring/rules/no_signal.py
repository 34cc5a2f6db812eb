"""An S0 that solves too little for RL to learn from. The study's base model scored 0.05."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.readiness import Readiness, Verdict

LEVEL = "stop"


def on_start(history: History, readiness: Readiness) -> Iterator[Concern]:
    if readiness.verdict is not Verdict.NO_SIGNAL:
        return
    seen, settings = f"S0 gives no signal. {readiness.reason}", history.settings
    if settings.guide.enabled:
        yield Concern(
            seen, "Until groups are mixed, the guide's demonstrations are all that it learns from.", mild=True
        )
    elif not readiness.sure or not settings.train.steps:
        yield Concern(seen, readiness.advice, mild=True)
    else:
        yield Concern(
            seen,
            f"{readiness.advice} To train this S0 anyway, set guard.rules.no_signal=warn, or let the guide help it.",
            remedy={"guide.enabled": "true"},
        )
