"""What reward S0's evaluation lets us expect of a step that samples S0.

A step has few prompts, the rollouts of a prompt tend to pass or fail together, kinds of task differ, and the evaluation
is itself a sample. So each kind gets a beta-binomial model of its own, weighed over all the values of its mean and its
within-task correlation that the evaluation allows. The step's passes are the sum over its groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from delta_world.signals.tally import Tally

RARITY = 1 / 500

# Equal weights on this grid are Jeffreys's prior on the mean, and a flat one on the correlation.
_MEAN, _CORRELATION = (
    axis.reshape(-1, 1)
    for axis in np.meshgrid(np.sin((np.arange(64) + 0.5) / 64 * np.pi / 2) ** 2, np.linspace(0.005, 0.995, 12))
)


@dataclass(frozen=True)
class Expectation:
    """Sampling noise takes the reward outside `low` to `high` less than once in 500."""

    mean: float
    low: float
    high: float


def expect(start: Sequence[Tally], step: Sequence[Tally]) -> Expectation | None:
    """Only the kinds and sizes of the step's groups are read. `None` if either side has no kept rollout."""
    total = sum(group["kept"] for group in step)
    if not total or not any(group["kept"] for group in start):
        return None
    kinds = sorted({_kind(group) for group in step})
    chances = reduce(np.convolve, (_passes(_of(start, kind), _of(step, kind)) for kind in kinds))
    at_most, at_least = np.cumsum(chances), np.cumsum(chances[::-1])[::-1]
    usual = np.flatnonzero(np.minimum(at_most, at_least) >= RARITY / 2)
    return Expectation(float(chances @ np.arange(total + 1)) / total, int(usual[0]) / total, int(usual[-1]) / total)


def _kind(group: Tally) -> tuple[str, str]:
    return group["family"], group["kind"]


def _of(tallies: Sequence[Tally], kind: tuple[str, str]) -> list[Tally]:
    return [group for group in tallies if _kind(group) == kind]


def _passes(seen: Sequence[Tally], coming: Sequence[Tally]) -> NDArray[np.float64]:
    """The chance of each number of passes in the coming groups of one kind."""
    evidence = sum((_log_chances(group["kept"])[:, group["passed"]] for group in seen), np.zeros(len(_MEAN)))
    weights = np.exp(evidence - evidence.max())
    size = sum(group["kept"] for group in coming) + 1
    spectrum = np.prod([np.fft.rfft(np.exp(_log_chances(group["kept"])), size) for group in coming], axis=0)
    return np.fft.irfft(weights @ spectrum / weights.sum(), size).clip(min=0)


@cache
def _log_chances(rollouts: int) -> NDArray[np.float64]:
    """The beta-binomial's log-probabilities: a row for each point of the grid, a column for each number of passes."""

    def rising(base: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.pad(np.log(base + np.arange(rollouts)).cumsum(axis=1), ((0, 0), (1, 0)))

    strength, factorial = 1 / _CORRELATION - 1, rising(np.ones((1, 1)))
    ways = factorial[:, -1:] - factorial - factorial[:, ::-1]
    return ways + rising(_MEAN * strength) + rising((1 - _MEAN) * strength)[:, ::-1] - rising(strength)[:, -1:]
