"""Pass@k, and 95% intervals over instances and seeds. docs/compare.md gives the method and its measured coverage.

The last axis of an array is the instance, and for an arm the one before it is the seed. Any axes before those are
separate experiments, and give an `Interval` of arrays. `strata` names each instance's family and kind: their shares of
a split are fixed, so what differs between them is not noise. SciPy is imported late, since it is slow to load.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Strata = Sequence[Hashable] | None

_Array = NDArray[np.float64]
_Reach = tuple[_Array, _Array]
"""How far an interval goes below its value, and how far above."""
_Arms = Sequence[tuple[int, "_Sample"]]
"""The rates that an estimate is made of, each with its sign. There are none if it is not of rates."""

_LEVEL = 0.975
_Z = 1.959964
_FAINT = 1e-30
"""Added to a variance that is divided by."""

# These were set by simulation (tests/coverage_study.py), which is the judge of any change to them.
_TOWARD, _AWAY = 0.8, 0.3
"""Made-up instances at the end that a rate's bound faces, and at the other. 1 and 0 would be Clopper-Pearson."""
_UNSEEN = 1.35
"""Half the count of instances that a sample can miss altogether, 7 times in 100."""
_LITTLE = 0.02
"""Rates with a sum of squares below about this say nothing of how far an unseen instance might lie."""
_NARROWING = 0.2
"""The share of a skew's effect that is allowed on the side which it shortens."""
_MOST_SEED_SKEW = 2.0
_PAST_HALF = 0.1
"""How far past a rate of 0.5 the seeds' skew may take a bound."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def pass_at_k(passed: int, samples: int, k: int) -> float:
    """The chance that k of an instance's samples hold a success. Unbiased, and it needs k samples or more."""
    if not (1 <= k <= samples and 0 <= passed <= samples):
        raise ValueError(f"pass@{k} cannot be had from {passed} successes in {samples} samples")
    return 1 - comb(samples - passed, k) / comb(samples, k)


def rate_interval(rates: ArrayLike, strata: Strata = None) -> Interval:
    """One model's mean rate. Each instance counts once, however many samples its rate is from."""
    return arm_interval(np.asarray(rates, float)[..., None, :], strata)


def ratio_interval(totals: ArrayLike, counts: ArrayLike, strata: Strata = None) -> Interval:
    """sum(totals) / sum(counts), such as nats a token, from one total and one count an episode."""
    return arm_interval(ratio_terms(totals, counts)[..., None, :], strata, of_rates=False)


def ratio_terms(totals: ArrayLike, counts: ArrayLike) -> _Array:
    """A value an episode, whose mean is sum(totals) / sum(counts) and has that ratio's variance."""
    tops, bottoms = np.asarray(totals, float), np.asarray(counts, float)
    whole = bottoms.sum(-1, keepdims=True)
    ratio = tops.sum(-1, keepdims=True) / whole
    # The jackknife: how far the ratio falls without each episode. A long one would otherwise hide its own pull.
    pulls = (tops - ratio * bottoms) / np.where(bottoms < whole, whole - bottoms, 1) * bottoms.shape[-1]
    return ratio + pulls - pulls.mean(-1, keepdims=True)


def arm_interval(runs: ArrayLike, strata: Strata = None, *, of_rates: bool = True) -> Interval:
    """The mean of runs that differ in their seed. With one run, it is that model's and holds no training noise."""
    sample = _Sample(runs, strata)
    reach = _rate_reach(sample) if of_rates else _skewed_reach(sample, little=0)
    arms = [(1, sample)] if of_rates else []
    return _interval(sample.mean, _with_seeds(reach, sample, [sample], arms), 0, 1 if of_rates else np.inf)


def difference_interval(
    runs: ArrayLike, baseline: ArrayLike, strata: Strata = None, *, same_seeds: bool, of_rates: bool = True
) -> Interval:
    """An arm's mean less the baseline's, paired by instance, and with `same_seeds` by the order of their runs too."""
    own, other = _Sample(runs, strata), _Sample(baseline, strata)
    gaps = _Sample(own.values - other.values if same_seeds else own.by_instance - other.by_instance, strata)
    reach = _skewed_reach(gaps, _LITTLE if of_rates else 0)
    arms = [(1, own), (-1, other)] if of_rates else []
    limit = 1 if of_rates else np.inf
    return _interval(gaps.mean, _with_seeds(reach, gaps, [gaps] if same_seeds else [own, other], arms), -limit, limit)


class _Sample:
    """Values by seed and instance, taken apart by stratum."""

    def __init__(self, values: ArrayLike, strata: Strata) -> None:
        self.values = np.asarray(values, float)
        self.seeds, self.size = self.values.shape[-2:]
        self._members = _membership([None] * self.size if strata is None else strata)
        self.sizes = self._members.sum(0)
        self.freedom = self.size - len(self.sizes)
        self.by_instance = self.values.mean(-2, keepdims=True)
        self.by_seed = self.values.mean(-1)
        self.mean = self.by_seed.mean(-1)
        self.by_stratum = self.by_instance[..., 0, :] @ self._members / self.sizes

    def residuals(self) -> _Array:
        return self.by_instance[..., 0, :] - self.by_stratum @ self._members.T

    def spread(self) -> _Array:
        """The variance of the sum over instances."""
        return self._spread(self.by_instance[..., 0, :])

    def seed_variance(self) -> _Array:
        """The variance of the mean, as the runs' means show it."""
        return self.by_seed.var(-1, ddof=1) / self.seeds if self.seeds > 1 else np.zeros_like(self.mean)

    def sampling_variance(self) -> _Array:
        """The part of `seed_variance` that is only the luck of each run's episodes."""
        return self._spread(self.values - self.by_instance).mean(-1) / (self.seeds - 1) / self.size**2

    def _spread(self, values: _Array) -> _Array:
        rows = values.reshape(-1, self.size)
        squares = rows**2 @ self._members - (rows @ self._members) ** 2 / self.sizes
        return np.maximum(squares @ (self.sizes / np.maximum(self.sizes - 1, 1)), 0).reshape(values.shape[:-1])


def _membership(strata: Sequence[Hashable]) -> _Array:
    """Instance by stratum. An instance alone in its stratum shows no spread, so those are joined to others."""
    sizes = Counter(strata)
    numbers = {name: number for number, name in enumerate(name for name in sizes if sizes[name] > 1)}
    rest = len(numbers) if len(sizes) - len(numbers) > 1 else 0
    places = [numbers.get(name, rest) for name in strata]
    return np.eye(max(places) + 1)[places]


def _t(freedom: Any) -> Any:
    from scipy.special import stdtrit

    return stdtrit(np.maximum(freedom, 1), _LEVEL)


def _rate_reach(sample: _Sample) -> _Reach:
    """Each bound is a quantile of the beta distribution with the mean and variance of the sample, slightly added to."""
    from scipy.special import betaincinv

    most = (sample.by_stratum * (1 - sample.by_stratum)) @ sample.sizes
    # A handful of instances can agree by chance, so they are taken to differ all the same.
    spread = np.maximum(sample.spread(), most * 2 / (sample.freedom**2 + 2))
    spread = np.minimum(spread, sample.size * sample.mean * (1 - sample.mean))
    # The nearer the instances are to all or nothing, the likelier is an unseen one at an end.
    weight = np.minimum((spread + _LITTLE) / (most + _LITTLE), 1)
    toward, away, size = _TOWARD * weight, _AWAY * weight, sample.size + (_TOWARD + _AWAY) * weight

    def upward(mean: _Array, lowest: _Array) -> _Array:
        shift = (toward * (1 - lowest) - away * lowest) / size
        variance = (spread + toward * (1 - lowest) ** 2 + away * lowest**2 - size * shift**2) / (size * (size + 1))
        centre = mean + shift
        count = centre * (1 - centre) / variance - 1
        return np.maximum(betaincinv(centre * count, (1 - centre) * count, _LEVEL) - mean, 0)

    return upward(1 - sample.mean, 1 - sample.by_stratum.max(-1)), upward(sample.mean, sample.by_stratum.min(-1))


def _skewed_reach(sample: _Sample, little: float) -> _Reach:
    """A score interval: the variance is taken to grow away from the mean as the third moment says it does."""
    residuals = sample.residuals()
    squares = residuals**2
    second, third = squares.sum(-1), (squares * residuals).sum(-1)
    # For rates, the widening by skew does half the work of Student's t.
    plain = sample.spread() * _t(sample.freedom) * (_Z if little else _t(sample.freedom))

    def reach(sign: int) -> _Array:
        lean = _UNSEEN * (sign * third + little) / (second + little + _FAINT)
        lean = np.maximum(lean, _NARROWING * lean)
        return (lean + np.sqrt(lean**2 + plain)) / sample.size

    return reach(-1), reach(1)


def _stretched(reach: _Array, direction: int, arms: _Arms) -> _Array:
    """A rate varies most over seeds near 0.5, so a bound that faces 0.5 reaches further, but not far past it."""
    total = sum(arm.seed_variance() for _, arm in arms) + _FAINT
    skew, room = np.zeros_like(reach), np.zeros_like(reach)
    for sign, arm in arms:
        share, rate = arm.seed_variance() / total, np.clip(arm.mean, 1e-3, 1 - 1e-3)
        to_half = direction * sign * (0.5 - rate)
        skew = skew + share * 2 * to_half / (rate * (1 - rate))
        room = room + share * np.maximum(to_half + _PAST_HALF, 0)
    return np.maximum(reach, np.minimum(reach * np.exp(np.minimum(skew * reach, _MOST_SEED_SKEW)), room))


def _with_seeds(reach: _Reach, sample: _Sample, sources: Sequence[_Sample], arms: _Arms) -> _Reach:
    """The wider, on each side, of the interval over instances and one over seeds.

    With three seeds, Student's t is so wide that adding the instances' variance to it would cover nearly always. With
    many it is not, and the shares below lead to the textbook sum: seeds, plus instances, less the luck that is in both.
    """
    varied = [source for source in sources if source.seeds > 1]
    if not varied:
        return reach
    variances = [source.seed_variance() + _FAINT for source in varied]
    # Welch's degrees of freedom, which for one source are its own.
    freedom = sum(variances) ** 2 / sum(v**2 / (source.seeds - 1) for v, source in zip(variances, varied, strict=True))
    luck = sum(source.sampling_variance() for source in varied)
    seeds = _t(freedom) * np.sqrt(np.maximum(sum(variances) - luck * freedom / (freedom + 4), 0))
    instances = _Z**2 * sample.spread() / sample.size**2 * np.maximum(1 - 2 / freedom, 0)

    def side(own: _Array, sign: int) -> _Array:
        return np.sqrt(np.maximum(own**2, _stretched(seeds, sign, arms) ** 2 + instances))

    return side(reach[0], -1), side(reach[1], 1)


def _interval(value: _Array, reach: _Reach, least: float, most: float) -> Interval:
    parts: list[Any] = [value, np.maximum(value - reach[0], least), np.minimum(value + reach[1], most)]
    return Interval(*(part if np.ndim(part) else float(part) for part in parts))
