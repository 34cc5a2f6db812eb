"""Whether a model is ready for RL. `evaluation.readiness` gives the verdict, and the guard's rules act on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import comb, prod
from statistics import fmean

from delta_world.monitoring.history import Tally


class Verdict(StrEnum):
    NO_SIGNAL = "no signal"
    READY = "ready"
    LITTLE_ROOM = "little room left"


@dataclass(frozen=True)
class ReadinessMetrics:
    """Of one family, or of all."""

    instances: int
    pass_at_1: float
    low: float
    high: float
    """The 95% interval, with the instance as the unit."""
    mixed_share: float | None
    """Of groups of the training size, those with both passes and failures. One sample an instance cannot tell."""
    empty_claim_share: float


@dataclass(frozen=True)
class Readiness:
    verdict: Verdict
    sure: bool
    """Whether the evaluation is large enough to act on."""
    reason: str
    advice: str
    group_size: int
    no_signal_families: list[str]
    overall: ReadinessMetrics
    families: dict[str, ReadinessMetrics]


def mixed_chances(tallies: Sequence[Tally], size: int) -> list[float]:
    """For each instance with two samples or more, the chance that a group of `size` has passes and failures.

    With that many samples it is counted. With fewer, the missing ones follow a beta-binomial that has these instances'
    mean and their correlation between two samples of one instance. So the instances should be of one family.
    """
    counts = [(group["passed"], group["kept"]) for group in tallies if group["kept"] > 1]
    if not counts:
        return []
    mean = fmean(passed / kept for passed, kept in counts)
    if mean in (0, 1):
        return [0.0] * len(counts)
    disagreement = fmean(_counted(passed, kept, 2) for passed, kept in counts)
    correlation = max(0.0, 1 - disagreement / (2 * mean * (1 - mean)))

    def chance(passed: int, kept: int) -> float:
        if kept >= size:
            return _counted(passed, kept, size)
        if 0 < passed < kept:
            return 1.0
        other = (1 - mean if passed else mean) * (1 - correlation)
        return 1 - prod(1 - other / (1 - correlation + alike * correlation) for alike in range(kept, size))

    return [chance(passed, kept) for passed, kept in counts]


def _counted(passed: int, kept: int, size: int) -> float:
    """The mixed share of all the groups that can be drawn from an instance's samples."""
    return 1 - (comb(passed, size) + comb(kept - passed, size)) / comb(kept, size)
