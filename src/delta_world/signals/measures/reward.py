"""The reward, and how many groups had something to learn from. Left-out rollouts count nowhere."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from delta_world.core.rollout import Rollout


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    rollouts = list(chain.from_iterable(groups))
    families = sorted({rollout.family for rollout in rollouts})
    means = [mean for group in groups if (mean := mean_reward(group)) is not None]
    return {
        "reward": mean_reward(rollouts),
        "reward_by_family": {family: mean_reward(r for r in rollouts if r.family == family) for family in families},
        "all_fail_share": mean_of(mean == 0 for mean in means),
        "mixed_share": mean_of(0 < mean < 1 for mean in means),
        "all_pass_share": mean_of(mean == 1 for mean in means),
    }


def mean_reward(rollouts: Iterable[Rollout]) -> float | None:
    return mean_of(rollout.reward for rollout in rollouts)


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are there; `None` if none is."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
