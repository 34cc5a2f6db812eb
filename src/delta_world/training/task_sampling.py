"""Adaptive task sampling: more prompts of the kinds whose groups have lately been mixed, as only those teach GRPO."""

import random
from bisect import bisect
from collections import defaultdict
from itertools import accumulate
from statistics import fmean

from delta_world.core.seeds import derive_seed
from delta_world.environment import CATALOG, families_of
from delta_world.monitoring.history import History, Tally, is_mixed, rewards_in
from delta_world.training import schedule

Kind = tuple[str, str]
"""A family, and one of its kinds."""
_Pool = tuple[str | int, ...]
"""Tasks that share evidence: all, a family, one of its levels, or a kind."""

# Tuned on the simulated policies of scripts/simulate_sampling.py.
FLOOR = 0.25
"""Every kind keeps this much of the share that uniform sampling gives it."""
_POWER = 4
_HALF_LIFE_STEPS = 20
_LEFT_AFTER_A_GROUP = 2 / 3
"""Of a family's, a level's or a kind's evidence: training on it is what changes it most."""
_PRIOR_GROUPS = 1
"""A pool's estimate starts at that of the next wider pool, which counts as this many groups."""

_EVEN_GROUP = 0.5
"""What `_usefulness` gives a group that is half passes."""
_STEPS_READ = 8 * _HALF_LIFE_STEPS


def prompts(history: History, step: int) -> list[str]:
    """A step's task ids. They follow from what the run has stored, so a resumed run repeats them."""
    settings = history.settings
    if not settings.train.is_adaptive:
        return schedule.prompts(settings, step)
    shares, count = kind_shares(history, step), settings.train.prompts
    kinds, edges = list(shares), list(accumulate(shares.values()))[:-1]
    # Systematic sampling: a kind or a family gets its share of the step to within one prompt.
    draw = random.Random(derive_seed(settings.seed, "kinds", step))
    offset = draw.random()
    chosen = [kinds[bisect(edges, (slot + offset) / count)] for slot in range(count)]
    chosen.sort(key=lambda _: draw.random())  # A task's number also picks among its kind's variants.
    return [schedule.task_of_kind(settings, *kind, turn) for turn, kind in enumerate(chosen, (step - 1) * count)]


def kind_shares(history: History, step: int) -> dict[Kind, float]:
    """The share of a step's prompts that each kind can expect."""
    kinds = {family: CATALOG.FAMILIES[family].kinds for family in families_of(history.settings)}
    uniform = {(family, kind): 1 / len(kinds) / len(own) for family, own in kinds.items() for kind in own}
    evidence = _Evidence(history, step)
    weights = {kind: share * evidence.estimate(*kind) ** _POWER for kind, share in uniform.items()}
    total = sum(weights.values())
    return {kind: FLOOR * share + (1 - FLOOR) * weights[kind] / total for kind, share in uniform.items()}


class _Evidence:
    """The recent groups of each pool, from the SFT checkpoint's evaluation on.

    The step just before is left out: this one's tasks are built, or even played, while that one is learned from.
    """

    def __init__(self, history: History, step: int) -> None:
        self._groups: dict[_Pool, float] = defaultdict(float)
        self._sums: dict[_Pool, float] = defaultdict(float)
        lines = [{"step": 0, "groups": history.start_tallies}, *history.steps]
        for line in lines[max(step - _STEPS_READ, 0) : max(step - 1, 1)]:
            weight = 0.5 ** ((step - line["step"]) / _HALF_LIFE_STEPS)
            for group in (group for group in line["groups"] if group["kept"] > 1):
                useful = _usefulness(group, is_guided=history.settings.guide.enabled)
                for pool in _widest_first(group["family"], group["kind"]):
                    left = _LEFT_AFTER_A_GROUP if pool and line["step"] else 1
                    self._groups[pool] = left * self._groups[pool] + weight
                    self._sums[pool] = left * self._sums[pool] + weight * useful

    def estimate(self, family: str, kind: str) -> float:
        """The usefulness of a kind's next group. It has few groups of its own, so it borrows from its family's."""
        estimate = _EVEN_GROUP
        for pool in _widest_first(family, kind):
            estimate = (self._sums[pool] + _PRIOR_GROUPS * estimate) / (self._groups[pool] + _PRIOR_GROUPS)
        return estimate


def _usefulness(group: Tally, *, is_guided: bool) -> float:
    """A mixed group counts by the reward that it still lacks: a kind that mostly passes will soon stop being mixed."""
    if is_mixed(group):
        return 1 - fmean(rewards_in(group))
    # The guide teaches from groups that fail throughout, and needs them to know when to start and to stop.
    return _EVEN_GROUP if is_guided and not group["passed"] else 0


def _widest_first(family: str, kind: str) -> list[_Pool]:
    level = CATALOG.FAMILIES[family].levels.get(kind, 1)
    return [(), (family,), (family, level), (family, level, kind)]
