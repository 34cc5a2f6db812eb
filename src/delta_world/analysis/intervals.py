"""Pass@k, and 95% intervals that treat the instance as the unit."""

from collections.abc import Hashable, Sequence
from math import comb
from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def pass_at_k(passed: int, samples: int, k: int) -> float:
    """The chance that k of an instance's samples hold a success. Unbiased, and it needs k samples or more."""
    if not (1 <= k <= samples and 0 <= passed <= samples):
        raise ValueError(f"pass@{k} cannot be had from {passed} successes in {samples} samples")
    return 1 - comb(samples - passed, k) / comb(samples, k)


def rate_interval(rates: Sequence[float], strata: Sequence[Hashable] | None = None) -> Interval:
    """The mean of one rate an instance. `strata` gives each instance's (family, kind)."""
    from scipy.special import betaincinv

    n, total = len(rates), float(np.sum(rates))
    low, high = betaincinv(total + 0.5, n - total + 0.5, [0.025, 0.975])
    return Interval(total / n, min(float(low), total / n), max(float(high), total / n))


def ratio_interval(
    totals: Sequence[float], counts: Sequence[float], strata: Sequence[Hashable] | None = None
) -> Interval:
    """sum(totals) / sum(counts), such as nats a token, from one total and one count an episode."""
    value = float(np.sum(totals) / np.sum(counts))
    half = 1.96 * float(np.sqrt(np.sum((np.array(totals) - value * np.array(counts)) ** 2)) / np.sum(counts))
    return Interval(value, max(0.0, value - half), value + half)
