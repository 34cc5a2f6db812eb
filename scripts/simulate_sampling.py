"""Compare adaptive with uniform task sampling on a simulated policy. No model is trained, and no task is played.

The sampler, the families, their kinds and levels, and the sizes of a step and an evaluation are the real ones of the
`h200` preset. The policy is one logit for each kind, which a mixed group raises, and its neighbours' by less.
"""

import argparse
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import expit

from delta_world.core.settings import Settings, load_settings
from delta_world.environment import CATALOG, families_of
from delta_world.monitoring.history import History, Tally, is_mixed, tallies_of
from delta_world.training import task_sampling

_TASK_SPREAD = 1.2
"""Of the logits of one kind's tasks."""
_TASKS = np.random.default_rng(0).normal(0, _TASK_SPREAD, 100)
_FAMILY_TRANSFER, _OTHER_TRANSFER = 0.3, 0.02
_FORGETTING = 0.003
"""The share of what was learned that each step loses."""


@dataclass(frozen=True)
class World:
    start: float
    """The mean logit of a kind of level 1."""
    family_spread: float = 2.0
    kind_spread: float = 1.5
    level_cost: float = 1.5
    rate: float = 0.3
    """What a kind's logit gains from a group that is half passes."""
    normalised: bool = False
    """A step is as long with few mixed groups as with many, as under Adam. Only its noise is larger."""


WORLDS = {
    "a weak start": World(-3.0),
    "a middling start": World(-0.5),
    "a strong start": World(2.5),
    "kinds unlike their family": World(-1.5, family_spread=0.5, kind_spread=3.0),
    "twice as quick to learn": World(-2.0, rate=0.6),
    "all kinds alike": World(-1.0, family_spread=0.3, kind_spread=0.3, level_cost=0.0),
    "a weak start, normalised steps": World(-3.0, normalised=True),
}


class Simulation:
    """One run. With one seed, both kinds of sampling start from the same policy and the same evaluation."""

    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._random = world, np.random.default_rng(settings.seed)
        families = {name: CATALOG.FAMILIES[name] for name in families_of(settings)}
        kinds = [(name, kind) for name, family in families.items() for kind in family.kinds]
        self._place = {kind: place for place, kind in enumerate(kinds)}
        self.families = np.array([name for name, _ in kinds])
        self._shares = np.array([1 / len(families) / len(families[name].kinds) for name, _ in kinds])
        own = {name: self._random.normal(world.start, world.family_spread) for name in families}
        means = [own[name] - world.level_cost * (families[name].levels.get(kind, 1) - 1) for name, kind in kinds]
        self.start = self._random.normal(means, world.kind_spread)
        self.learned = np.zeros(len(kinds))
        alike = self.families[:, None] == self.families
        self._transfer = np.maximum(np.where(alike, _FAMILY_TRANSFER, _OTHER_TRANSFER), np.eye(len(kinds)))
        self.history = History(settings)
        self.history.start_tallies = self.evaluation()
        self.curve = [self.pass_at_1()]

    def pass_at_1(self) -> float:
        return float(self._shares @ expit((self.start + self.learned)[:, None] + _TASKS).mean(axis=1))

    def evaluation(self) -> list[Tally]:
        settings = self.history.settings
        tasks = CATALOG.task_ids("dev", families_of(settings), settings.eval.per_family)
        return [self._play(task, settings.eval.samples) for task in tasks]

    def step(self) -> list[Tally]:
        step, size = len(self.history.steps) + 1, self.history.settings.train.rollouts
        groups = [self._play(task, size) for task in task_sampling.prompts(self.history, step)]
        reward = fmean(group["passed"] / size for group in groups)
        self.history.steps.append({"step": step, "groups": groups, "reward": reward})
        signal = np.zeros(len(self.start))
        for group in groups:
            signal[self._place[group["family"], group["kind"]]] += (
                4 * group["passed"] * (size - group["passed"]) / size**2
            )
        if self._world.normalised and signal.any():
            signal /= np.sqrt(2 * signal.sum() / len(groups))
        self.learned += self._world.rate * self._transfer @ signal - _FORGETTING * self.learned
        self.curve.append(self.pass_at_1())
        return groups

    def _play(self, task: str, size: int) -> Tally:
        family, kind = task.split("/")[1], CATALOG.kind_of(task)
        place = self._place[family, kind]
        rate = expit(self._random.normal(self.start[place] + self.learned[place], _TASK_SPREAD))
        passed = int(self._random.binomial(size, rate))
        return Tally(task=task, family=family, kind=kind, kept=size, passed=passed, habits={}, surprise=None)


def simulate(world: World, sampling: str, seeds: int, *overrides: str) -> tuple[np.ndarray, float]:
    """The mean pass@1 before and after each step, and the share of groups that were mixed."""
    runs = []
    for seed in range(seeds):
        settings = load_settings("h200", overrides=[f"train.task_sampling={sampling}", f"seed={seed}", *overrides])
        runs.append(Simulation(world, settings))
        for _ in range(settings.train.steps):
            runs[-1].step()
    mixed = fmean(is_mixed(group) for run in runs for group in tallies_of(run.history.steps))
    return np.mean([run.curve for run in runs], axis=0), mixed


def episodes_needed(curve: np.ndarray, uniform: np.ndarray) -> float:
    """To reach uniform sampling's final pass@1, as a share of its episodes. Infinite if the run ends first."""
    reached = np.flatnonzero(curve >= uniform[-1])
    return reached[0] / (len(uniform) - 1) if reached.size else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as train.prompts=16")
    arguments = parser.parse_args()
    print("| Simulated policy | Pass@1 at the start | At the end | Mixed groups | Episodes to uniform's end |")
    print("|---|---|---|---|---|")
    for name, world in WORLDS.items():
        (uniform, before), (adaptive, after) = (
            simulate(world, sampling, arguments.seeds, *arguments.set) for sampling in ("uniform", "adaptive")
        )
        needed = episodes_needed(adaptive, uniform)
        print(
            f"| {name} | {uniform[0]:.2f} | {uniform[-1]:.2f} → {adaptive[-1]:.2f} | {before:.0%} → {after:.0%}"
            f" | {format(needed, '.0%') if needed <= 1 else 'not reached'} |"
        )


if __name__ == "__main__":
    main()
