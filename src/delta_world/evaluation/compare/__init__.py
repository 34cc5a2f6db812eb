"""Arms side by side over seeds, from evaluations that are already stored. This needs no torch and no Java."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.compare.alike import read_alike
from delta_world.evaluation.compare.arms import Arm, choose_baseline, group
from delta_world.evaluation.compare.figures import Figures
from delta_world.evaluation.compare.models import Model, find_models
from delta_world.evaluation.compare.notes import notes_on
from delta_world.evaluation.integrity import check_loop_episodes, check_results
from delta_world.evaluation.stored import read_groups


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
    for model in models:
        _check_stored(model, split)
    evaluations = read_alike(models, split)
    arms = group(models)
    base = choose_baseline(arms, baseline)
    arms.sort(key=lambda arm: (not arm.is_start, arm is not base))
    # S0 comes before any arm, so what is shown is the gain over it.
    pairs = [(base, arm) if arm.is_start and not base.is_start else (arm, base) for arm in arms if arm is not base]
    pairs.sort(key=lambda pair: pair[1] is not base)
    figures = Figures(evaluations)
    return Comparison(
        conditions=evaluations[models[0]].conditions,
        arms=arms,
        scores=[figures.of_arm(arm) for arm in arms],
        differences=[figures.of_difference(*pair) for pair in pairs],
        notes=[*left_out, *notes_on(arms, pairs, evaluations, figures.left_out)],
    )


def _check_stored(model: Model, split: str) -> None:
    folder, step = model.folder, model.step
    check_results(folder, split, step)
    if step is None or split != "dev" or folder.result(split, step).exists():
        return
    if folder.evaluation_rollouts(step).exists():
        check_loop_episodes(folder, step, read_groups(folder.evaluation_rollouts(step)))
