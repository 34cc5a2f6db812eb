"""Whether a model is ready for RL. `evaluation.readiness` gives the verdict, and the guard's rules act on it."""

from dataclasses import dataclass
from enum import StrEnum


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
