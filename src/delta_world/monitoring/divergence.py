"""How far the sampler and the trainer disagree, by NeMo RL's formulas. Every result is finite.

`d` is always what `differences` gives: the trainer's log-probability minus the sampler's, of sampled tokens alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from delta_world.core.rollout import Groups, Role, Rollout

Differences = NDArray[np.float64]

CORRUPTION_NATS = 10.0
IMPORTANCE_CAP = 2.0

_LARGEST_EXPONENT = 600.0
"""e^600 is 4e260, so a sum over any number of tokens still fits a double."""


def differences(trainer: ArrayLike, sampler: ArrayLike) -> Differences:
    """One that is infinite or not a number counts as 600 nats."""
    with np.errstate(invalid="ignore"):
        d = np.asarray(trainer, np.float64) - np.asarray(sampler, np.float64)
    return np.nan_to_num(d, nan=-_LARGEST_EXPONENT, neginf=-_LARGEST_EXPONENT, posinf=_LARGEST_EXPONENT)


def rollout_differences(rollout: Rollout) -> Differences:
    """Empty for a rollout that the trainer has not scored."""
    if not rollout.trainer_logprobs:
        return np.zeros(0)
    return differences(rollout.trainer_logprobs, rollout.sampler_logprobs)[role_mask(rollout, Role.ACTION)]


def role_mask(rollout: Rollout, role: Role) -> NDArray[np.bool_]:
    return np.frombuffer(bytes(rollout.roles), np.uint8) == role


def largest_gap(d: Differences) -> float:
    return float(np.abs(d).max(initial=0))


def is_corrupted(d: Differences) -> bool:
    return largest_gap(d) > CORRUPTION_NATS


def mark_corrupted(groups: Groups) -> None:
    """Mark the scored rollouts that must be left out. No setting turns this off."""
    for rollout in chain.from_iterable(groups):
        rollout.corrupted = is_corrupted(rollout_differences(rollout))


def ratios(d: Differences) -> NDArray[np.float64]:
    """exp(d): each token's probability under the trainer over that under the sampler."""
    return np.exp(np.minimum(d, _LARGEST_EXPONENT))


def importance_ratios(rollout: Rollout) -> NDArray[np.float64]:
    """Truncated importance sampling's weight for each token of a scored rollout; 1 for those that were not sampled."""
    capped = np.minimum(ratios(differences(rollout.trainer_logprobs, rollout.sampler_logprobs)), IMPORTANCE_CAP)
    return np.where(role_mask(rollout, Role.ACTION), capped, 1)


def mult_prob_error(d: Differences) -> float:
    """A sequence's probability ratio: the mean of exp(|d|)."""
    return float(ratios(np.abs(d)).mean())


def kl_errors(d: Differences) -> NDArray[np.float64]:
    """exp(d) − 1 − d for each token. Their mean over a batch's tokens is the generation KL error."""
    capped = np.minimum(d, _LARGEST_EXPONENT)
    return np.expm1(capped) - np.maximum(capped, -np.exp(_LARGEST_EXPONENT))


@dataclass
class Divergence:
    """A batch's metrics, added up one sequence at a time so that a file of any size can stream through."""

    sequences: int = 0
    corrupted: int = 0
    tokens: int = 0
    max_logprob_gap: float | None = None
    max_seq_mult_prob_error: float | None = None
    _kl_sum: float = 0.0

    @classmethod
    def of(cls, sequences: Iterable[Differences]) -> "Divergence":
        divergence = cls()
        for d in sequences:
            divergence.add(d)
        return divergence

    def add(self, d: Differences) -> None:
        """A sequence with no sampled token counts nowhere."""
        if not d.size:
            return
        self.sequences += 1
        self.corrupted += is_corrupted(d)
        self.tokens += d.size
        self.max_logprob_gap = max(self.max_logprob_gap or 0.0, largest_gap(d))
        self.max_seq_mult_prob_error = max(self.max_seq_mult_prob_error or 0, mult_prob_error(d))
        self._kl_sum += float(kl_errors(d).sum())

    @property
    def gen_kl_error(self) -> float | None:
        return self._kl_sum / self.tokens if self.tokens else None
