"""The guard's statistical tests. The unit is a group, because the rollouts of one prompt are far from independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan, sqrt
from statistics import fmean

import numpy as np

from delta_world.monitoring.history import FEWEST_GROUPS, Rates, Tally, by_kind, kind_in, pass_rates

_STANDARD_ERRORS = 3
_FALSE_ALARMS = 1 / 500
_PRIOR_TASKS = 1
"""A kind's pass rate is smoothed toward the overall rate as if by this many more tasks."""


def clearly_below(low: Sequence[float], high: Sequence[float]) -> bool:
    """A two-sample z-test of groups' rates. Each side gets one more outlier, so that equal rates are not certain."""
    if min(len(low), len(high)) < FEWEST_GROUPS:
        return False
    variance = sum((_sum_of_squares(rates) + 1) / len(rates) ** 2 for rates in (low, high))
    return fmean(high) - fmean(low) > _STANDARD_ERRORS * sqrt(variance)


def like_for_like(now: Sequence[Tally], before: Sequence[Tally], rates: Rates = pass_rates) -> tuple[float, float]:
    """The mean rate now, and what it was before on the same mix of kinds. NaN if the two have no kind in common.

    Adaptive sampling moves to other kinds as the policy learns, and that alone can change a rate.
    """
    earlier = {kind: fmean(own) for kind, groups in by_kind(before).items() if (own := rates(groups))}
    shared = [group for group in now if group["kept"] and kind_in(group) in earlier]
    return (fmean(rates(shared)), fmean(earlier[kind_in(group)] for group in shared)) if shared else (nan, nan)


@dataclass(frozen=True)
class ExpectedReward:
    """Sampling noise takes the reward outside `low` to `high` about once in 500."""

    mean: float
    low: float
    high: float


def expected_reward(evaluation: Sequence[Tally], step: Sequence[Tally]) -> ExpectedReward | None:
    """A prediction interval for a step that samples the evaluated model. `None` if either has no kept rollout.

    The step's passes are taken to be beta-binomial, with the mean and variance of a sample stratified by kind of task.
    """
    from scipy.stats import betabinom  # Slow to import.

    total, rates = sum(group["kept"] for group in step), pass_rates(evaluation)
    if not total or not rates:
        return None
    overall = (sum(rates) + 0.5) / (len(rates) + 1)
    mean = variance = 0.0
    # The tasks' spread within kinds, and what it would be if each task always passed or always failed.
    spread = largest_spread = 1.0
    evaluated, played = by_kind(evaluation), by_kind(step)
    for kind in sorted({*evaluated, *played}):
        seen = pass_rates(evaluated.get(kind, ()))
        weights = np.array([group["kept"] / total for group in played.get(kind, ())])
        tasks = len(seen) + _PRIOR_TASKS
        rate = (sum(seen) + _PRIOR_TASKS * overall) / tasks
        mean += weights.sum() * rate
        # The step's own tasks vary, and the kind's rate is only an estimate.
        variance += rate * (1 - rate) * (weights @ weights + weights.sum() ** 2 / tasks)
        if seen:
            spread += _sum_of_squares(seen)
            largest_spread += (len(seen) - 1) * rate * (1 - rate)
    variance *= min(spread / largest_spread, 1)
    correlation = np.clip((total * variance / (mean * (1 - mean)) - 1) / max(total - 1, 1), 1e-4, 0.99)
    strength = 1 / correlation - 1
    at_most = betabinom.pmf(range(total + 1), total, mean * strength, (1 - mean) * strength).cumsum()
    low, high = np.searchsorted(at_most, [_FALSE_ALARMS / 2, 1 - _FALSE_ALARMS / 2]) / total
    return ExpectedReward(float(mean), float(low), float(high))


def _sum_of_squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
