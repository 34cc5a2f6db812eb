"""A group of rollouts as a few counts. They are stored with each step, so that steps can be pooled."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from statistics import fmean
from typing import TypedDict

from delta_world.core.rollout import Role, Rollout
from delta_world.monitoring.divergence import role_mask
from delta_world.monitoring.habits import habits_of


class Tally(TypedDict):
    """All of it is about the group's kept rollouts."""

    task: str
    family: str
    kind: str
    kept: int
    passed: int
    habits: dict[str, int]
    """How many rollouts showed each habit."""
    surprise: float | None
    """The mean of −log p over the sampled tokens, by the sampler's own account."""


def tally(group: Sequence[Rollout]) -> Tally:
    kept = [rollout for rollout in group if rollout.kept]
    sampled = [p for r in kept for p in compress(r.sampler_logprobs, role_mask(r, Role.ACTION).tolist())]
    return Tally(
        task=group[0].task,
        family=group[0].family,
        kind=group[0].kind,
        kept=len(kept),
        passed=sum(rollout.reward == 1 for rollout in kept),
        habits=dict(Counter(habit for rollout in kept for habit in habits_of(rollout))),
        surprise=-fmean(sampled) if sampled else None,
    )


def of_family(tallies: Iterable[Tally], family: str) -> list[Tally]:
    return [group for group in tallies if group["family"] == family]


def pass_rates(tallies: Iterable[Tally]) -> list[float]:
    """One for each group with a kept rollout."""
    return [group["passed"] / group["kept"] for group in tallies if group["kept"]]


def habit_rates(tallies: Iterable[Tally], habit: str) -> list[float]:
    return [group["habits"].get(habit, 0) / group["kept"] for group in tallies if group["kept"]]


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
