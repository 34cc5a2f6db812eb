"""Refuses a stored evaluation that is damaged or has lost episodes, before any figure is taken from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.core.shapes import Shape
from delta_world.evaluation import stored_shapes
from delta_world.evaluation.stored import WORLD_MODEL, Instance

_OF_AN_INSTANCE = {field.name for field in fields(Instance)}


def check_results(folder: RunFolder, split: str, step: int | None, shape: Shape = stored_shapes.RESULT) -> None:
    """What `delta-world eval` has stored of a model, if anything."""
    of_a_run = {} if step is None else {"model_digest": str, "step_digest": (str, None)}
    if (path := folder.result(split, step)).exists():
        _check_instances(read_record(path, shape | of_a_run), path)
    if (path := folder.result(WORLD_MODEL, step)).exists():
        read_record(path, stored_shapes.WORLD_MODEL_SCORE | of_a_run)


def check_loop_episodes(run: RunFolder, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
    """The training loop's rollouts of an evaluation, against the record of it."""
    record = read_record(run.evaluation(step), {"episodes?": int}) if run.evaluation(step).exists() else {}
    if (held := sum(map(len, groups))) != record.get("episodes", held):
        raise UserError(
            f"{run.evaluation_rollouts(step)} is damaged: it holds {held} episodes, and {record['episodes']} were"
            " played. Without it, `delta-world eval` plays them again."
        )


def check_result_episodes(result: Path, rollouts: Path, groups: Sequence[Sequence[Rollout]]) -> None:
    """The file also holds what evaluations of other sizes played."""
    kept = Counter(rollout.task for group in groups for rollout in group if rollout.kept)
    if short := [one["task"] for one in read_record(result)["by_instance"] if kept[one["task"]] < one["kept"]]:
        raise UserError(f"{rollouts} is damaged: it lacks episodes of {short[0]}. `delta-world eval` plays them again.")


def _check_instances(record: Record, path: Path) -> None:
    instances, conditions = record["by_instance"], record["conditions"]
    if odd := [one for one in instances if one.keys() - _OF_AN_INSTANCE or not 0 <= one["passed"] <= one["kept"]]:
        raise UserError(f"{path} is damaged: its counts for {odd[0]['task']} are not those of an evaluation.")
    if conditions.keys() >= {"families", "per_family"}:
        tasks = {(one["family"], one["task"]) for one in instances}
        expected = dict.fromkeys(conditions["families"], conditions["per_family"])
        if len(tasks) < len(instances) or Counter(family for family, _ in tasks) != expected:
            raise UserError(f"{path} is damaged: it does not hold {conditions['per_family']} instances of each family.")
