"""Arms side by side over seeds, from evaluations that are already stored. This needs no torch and no Java."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.compare.arms import Arm, Model, choose_baseline, find_models, group
from delta_world.evaluation.compare.checks import notes_on, read_alike
from delta_world.evaluation.intervals import Interval, arm_interval, difference_interval, ratio_terms
from delta_world.evaluation.stored import PARTS, WORLD_MODEL, Evaluation


@dataclass(frozen=True)
class Comparison:
    conditions: Record
    """How every model was evaluated."""
    arms: list[Arm]
    scores: list[Record]
    """One for each arm."""
    differences: list[Record]
    notes: list[str]


def compare(paths: Sequence[Path], split: str = "dev", baseline: str | None = None) -> Comparison:
    """Each path is a run, a folder of runs, or whatever else `delta-world eval` has stored results for."""
    CATALOG.task_ids(split, ())
    models, left_out = find_models(paths)
    evaluations = read_alike(models, split)
    arms = group(models)
    base = choose_baseline(arms, baseline)
    arms.sort(key=lambda arm: (not arm.is_start, arm is not base))
    # The SFT checkpoint comes before any arm, so what is shown is the gain over it.
    pairs = [(base, arm) if arm.is_start and not base.is_start else (arm, base) for arm in arms if arm is not base]
    pairs.sort(key=lambda pair: pair[1] is not base)
    scores = _Scores(evaluations)
    return Comparison(
        conditions=evaluations[models[0]].conditions,
        arms=arms,
        scores=[scores.of_arm(arm) for arm in arms],
        differences=[scores.of_difference(*pair) for pair in pairs],
        notes=[*left_out, *notes_on(arms, pairs, evaluations, scores.left_out)],
    )


class _Scores:
    """Over the instances that count for every model, so that all scores are of the same tasks."""

    def __init__(self, evaluations: Mapping[Model, Evaluation]) -> None:
        first = next(iter(evaluations.values()))
        self.left_out = sorted({i.task for own in evaluations.values() for i in own.instances if not i.kept})
        self._split = first.conditions["split"]
        self._instances = [instance for instance in first.instances if instance.task not in self.left_out]
        self._families = first.conditions["families"]
        if lost := set(self._families) - {instance.family for instance in self._instances}:
            raise UserError(
                f"No instance of {CATALOG.family_label(min(lost))} has an episode that counts in every run."
                " `delta-world eval` plays again those that were lost to our own errors."
            )
        self._rates = {
            model: {instance.task: instance.passed / instance.kept for instance in own.instances if instance.kept}
            for model, own in evaluations.items()
        }
        self._episodes = {model: own.world_model["by_episode"] for model, own in evaluations.items() if own.world_model}
        if len({len(own) for own in self._episodes.values()}) > 1:
            short = min(self._episodes, key=lambda model: len(self._episodes[model]))
            raise UserError(f"{short.folder.result(WORLD_MODEL, short.step)} is damaged: it lacks episodes.")
        lengths = {tuple(episode["all"]["tokens"] for episode in own) for own in self._episodes.values()}
        self._unit = "nats_per_token" if len(lengths) == 1 else "bits_per_byte"

    def of_arm(self, arm: Arm) -> Record:
        def rate(families: list[str]) -> Record:
            return _named("pass_at_1", arm_interval(self._table(arm, families), self._strata(families)))

        def score(part: str) -> Record:
            return arm_interval(self._terms(arm, part), self._episode_strata(), of_rates=False)._asdict()

        return {
            "arm": arm.name,
            "split": self._split,
            **rate(self._families),
            "instances": len(self._instances),
            "seeds": arm.seeds,
            "step": arm.models[0].step,
            "training_noise_measured": len(arm.models) > 1,
            "runs": [
                {"run": str(model.path), "seed": model.seed, "pass_at_1": float(rates.mean())}
                for model, rates in zip(arm.models, self._table(arm, self._families), strict=True)
            ],
            "families": {family: rate([family]) for family in self._families},
            "world_model": {"unit": self._unit, **{p: score(p) for p in PARTS}} if self._is_scored(arm) else None,
        }

    def of_difference(self, arm: Arm, baseline: Arm) -> Record:
        pair, same_seeds = (arm, baseline), arm.seeds == baseline.seeds

        def rate(families: list[str]) -> Record:
            own, other = (self._table(side, families) for side in pair)
            return _judged(difference_interval(own, other, self._strata(families), same_seeds=same_seeds))

        def score(part: str) -> Record:
            own, other = (self._terms(side, part) for side in pair)
            strata = self._episode_strata()
            return _judged(difference_interval(own, other, strata, same_seeds=same_seeds, of_rates=False))

        others = {family: [other for other in self._families if other != family] for family in self._families}
        is_scored = all(map(self._is_scored, pair))
        return {
            "arm": arm.name,
            "baseline": baseline.name,
            "split": self._split,
            **rate(self._families),
            "paired_by_seed": same_seeds,
            "training_noise_measured": all(len(side.models) > 1 for side in pair if side.is_trained)
            and any(len(side.models) > 1 for side in pair),
            "families": {family: rate([family]) for family in self._families},
            "without": {family: rate(rest) for family, rest in others.items() if rest},
            "world_model": {"unit": self._unit, **{part: score(part) for part in PARTS}} if is_scored else None,
        }

    def _table(self, arm: Arm, families: list[str]) -> NDArray[np.float64]:
        tasks = [instance.task for instance in self._instances if instance.family in families]
        return np.array([[self._rates[model][task] for task in tasks] for model in arm.models])

    def _strata(self, families: list[str]) -> list[tuple[str, str]]:
        return [(instance.family, instance.kind) for instance in self._instances if instance.family in families]

    def _is_scored(self, arm: Arm) -> bool:
        return all(model in self._episodes for model in arm.models)

    def _terms(self, arm: Arm, part: str) -> NDArray[np.float64]:
        def column(key: str) -> Any:
            return np.array([[episode[part][key] for episode in self._episodes[model]] for model in arm.models])

        if self._unit == "nats_per_token":
            return ratio_terms(column("nats"), column("tokens"))
        return ratio_terms(column("nats") / np.log(2), column("bytes"))

    def _episode_strata(self) -> list[tuple[str, str]]:
        return [(episode["family"], episode["kind"]) for episode in next(iter(self._episodes.values()))]


def _named(name: str, interval: Interval) -> Record:
    return {name: interval.value, "low": interval.low, "high": interval.high}


def _judged(interval: Interval) -> Record:
    return {**_named("difference", interval), "within_noise": interval.low <= 0 <= interval.high}
