"""An evaluation that is no better than S0's, given the noise of both."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import fmean, stdev

from delta_world.core.formats import Record
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.tally import Tally

LEVEL = "warn"

_STANDARD_ERRORS = 1.645


def on_evaluation(history: History, figures: Record, tallies: Sequence[Tally]) -> Iterator[Concern]:
    if not figures["step"] or not history.start:
        return
    before, now = _by_task(history.start_tallies), _by_task(tallies)
    gains = {task: now[task] - before[task] for task in now.keys() & before.keys()}
    noise = _STANDARD_ERRORS * stdev(gains.values()) / sqrt(len(gains)) if len(gains) > 1 else 0
    gain = fmean(gains.values()) if gains else figures["pass_at_1"] - history.start["pass_at_1"]
    if gain <= noise:
        worse = {task for task in gains if gains[task] < 0}
        yield Concern(
            f"Pass@1 after step {figures['step']} is {figures['pass_at_1']:.3f}, no better than S0's"
            f" {history.start['pass_at_1']:.3f}: chance alone gives gains of up to {noise:.3f}.",
            "Compare the families. With few mixed groups there is little to learn from; with many, try another"
            " train.learning_rate.",
            shown_by=(lambda rollout: rollout.reward == 0 and rollout.task in worse) if worse else None,
        )


def _by_task(tallies: Sequence[Tally]) -> dict[str, float]:
    return {group["task"]: group["passed"] / group["kept"] for group in tallies if group["kept"]}
