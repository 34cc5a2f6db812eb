"""What reward S0's evaluation lets us expect of a step that samples S0.

A step has few prompts, the rollouts of a prompt tend to pass or fail together, kinds of task differ, and the evaluation
is itself a sample. So each kind gets a beta-binomial model of its own, weighed over all the values of its mean and its
within-task correlation that the evaluation allows. Where a kind has few tasks, the other kinds say what to expect of
it. The step's passes are the sum over its groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from delta_world.monitoring.tally import Tally

RARITY = 1 / 500

# A kind's mean and correlation. Equal weights on this grid would be Jeffreys's prior on the mean.
_MEAN, _CORRELATION = (
    axis.reshape(-1, 1)
    for axis in np.meshgrid(np.sin((np.arange(64) + 0.5) / 64 * np.pi / 2) ** 2, np.linspace(0.005, 0.995, 12))
)

# How the kinds' means may be spread: a row for each of several beta distributions, weak models' to strong.
_PRIORS = np.array(
    [
        (_MEAN ** (strength * centre - 0.5) * (1 - _MEAN) ** (strength * (1 - centre) - 0.5)).ravel()
        for centre in (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
        for strength in (1, 4)
    ]
)
_PRIORS /= _PRIORS.sum(axis=1, keepdims=True)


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
    weights, spectra = np.zeros(len(_PRIORS)), np.ones((len(_PRIORS), 1), complex)
    for kind in sorted({group["kind"] for group in [*start, *step]}):
        seen, coming = ([group for group in side if group["kind"] == kind] for side in (start, step))
        evidence = sum((_log_chances(group["kept"])[:, group["passed"]] for group in seen), np.zeros(len(_MEAN)))
        beliefs = _PRIORS * np.exp(evidence - evidence.max())
        fit = beliefs.sum(axis=1)
        weights += np.log(fit)
        if coming:
            spectra = spectra * np.fft.rfft(_passes(beliefs / fit[:, None], coming), total + 1)
    weights = np.exp(weights - weights.max())
    chances = np.fft.irfft(weights @ spectra / weights.sum(), total + 1).clip(min=0)
    at_most, at_least = np.cumsum(chances), np.cumsum(chances[::-1])[::-1]
    usual = np.flatnonzero(np.minimum(at_most, at_least) >= RARITY / 2)
    return Expectation(float(chances @ np.arange(total + 1)) / total, int(usual[0]) / total, int(usual[-1]) / total)


def _passes(beliefs: NDArray[np.float64], coming: Sequence[Tally]) -> NDArray[np.float64]:
    """For each row of weights on the grid, the chance of each number of passes in some groups of one kind."""
    size = sum(group["kept"] for group in coming) + 1
    return np.fft.irfft(beliefs @ prod(_spectrum(group["kept"], size) for group in coming), size)


@lru_cache(maxsize=16)
def _spectrum(rollouts: int, size: int) -> NDArray[np.complex128]:
    """The Fourier transform of a group's chances. That of a sum of groups is the product of theirs."""
    return np.fft.rfft(np.exp(_log_chances(rollouts)), size)


@cache
def _log_chances(rollouts: int) -> NDArray[np.float64]:
    """The beta-binomial's log-probabilities: a row for each point of the grid, a column for each number of passes."""

    def rising(base: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.pad(np.log(base + np.arange(rollouts)).cumsum(axis=1), ((0, 0), (1, 0)))

    strength, factorial = 1 / _CORRELATION - 1, rising(np.ones((1, 1)))
    ways = factorial[:, -1:] - factorial - factorial[:, ::-1]
    return ways + rising(_MEAN * strength) + rising((1 - _MEAN) * strength)[:, ::-1] - rising(strength)[:, -1:]
