"""Read a model's evaluation, whether `delta-world eval` or the training loop made it. This needs no torch."""

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record, read_rollout_groups
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.environment import CATALOG
from delta_world.evaluation.digests import step_digest, weights_digest

WORLD_MODEL = "world-model"
PARTS = ("all", "predictable")
"""The tokens that a world-model score is given for."""
LIMITS = ("temperature", "max_turns", "max_new_tokens", "context_tokens")
"""The agent's settings that change what an episode can be."""


@dataclass(frozen=True)
class Instance:
    """One task: how many of its episodes count, and how many of those passed. `kept` may be 0."""

    task: str
    family: str
    kind: str
    passed: int
    kept: int

    @classmethod
    def of(cls, group: Sequence[Rollout]) -> "Instance":
        kept = [rollout for rollout in group if rollout.kept]
        return cls(group[0].task, group[0].family, group[0].kind, sum(r.reward == 1 for r in kept), len(kept))


@dataclass(frozen=True)
class Evaluation:
    """One model on one split."""

    folder: Path
    """The run, or whichever other folder holds it."""
    model: str
    """Names the model for a person."""
    step: int | None
    conditions: Record
    """Two evaluations are alike when these are equal. The seed is not among them."""
    instances: list[Instance]
    world_model: Record | None
    """Two scores are alike when their `digest` is equal. `None` if the model has not been given one."""
    rollouts: Path

    def groups(self) -> list[list[Rollout]]:
        """Each instance's rollouts, the left-out ones too."""
        stored = {group[0].task: group for group in read_groups(self.rollouts)}
        return [stored[instance.task][: self.conditions["samples"]] for instance in self.instances]


def read_evaluation(path: Path, split: str = "dev", step: int | None = None) -> Evaluation:
    """The latest evaluation of a run's model, a model folder or an `--out` folder. With none, say how to make one."""
    if found := find_evaluation(path, split, step):
        return found
    command = f"delta-world eval {shlex.quote(str(path))} --split {split}" + ("" if step is None else f" --step {step}")
    raise UserError(f"{path} has no evaluation of its present model on {split}. Make one with `{command}`.")


def find_evaluation(path: Path, split: str = "dev", step: int | None = None) -> Evaluation | None:
    """As `read_evaluation`, but `None` if there is none. A run's `step` defaults to `default_step`."""
    CATALOG.task_ids(split, ())
    if not path.is_dir():
        raise UserError(f"There is no folder {path}.")
    folder, step = locate(path, step)
    if step is None and folder.settings.exists():
        step = default_step(folder)
    world_model = _current(folder, WORLD_MODEL, step)
    if record := _current(folder, split, step):
        if world_model and world_model["model_digest"] != record["model_digest"]:
            world_model = None  # Another model was evaluated into the same folder.
        instances = [Instance(**instance) for instance in record["by_instance"]]
        rollouts = folder.result(split, step).parent / record["rollouts"]
        alike = record["conditions"] | {"tasks_version": tasks_version(record)}
        return Evaluation(folder.path, record["model"], step, alike, instances, world_model, rollouts)
    if step is None or split != "dev" or not evaluated_in_training(folder, step):
        return None
    groups = read_groups(folder.evaluation_rollouts(step))
    instances = [Instance.of(group) for group in groups]
    agent = read_record(folder.settings)["agent"]
    alike = conditions(split, [instance.task for instance in instances], len(groups[0]), agent)
    alike["tasks_version"] = tasks_version(read_record(folder.evaluation(step)))
    name = f"{folder.path}, step {step}"
    return Evaluation(folder.path, name, step, alike, instances, world_model, folder.evaluation_rollouts(step))


def conditions(split: str, tasks: Sequence[str], samples: int, agent: Record) -> Record:
    families = sorted({task.split("/")[1] for task in tasks})
    size = {"split": split, "families": families, "per_family": len(tasks) // len(families), "samples": samples}
    size |= {"agent.thinking": True} if agent.get("thinking") else {}
    return size | {f"agent.{name}": agent[name] for name in LIMITS} | {"tasks_version": CATALOG.VERSION}


def tasks_version(evaluation: Record) -> int:
    """Of the tasks and verifiers behind a stored evaluation. Version 1 was not recorded."""
    return int(evaluation.get("tasks_version", 1))


def locate(path: Path, step: int | None = None) -> tuple[RunFolder, int | None]:
    """A model or checkpoint inside a run means that run at that step. Any other folder stands for itself."""
    if RunFolder(path).settings.exists():
        return RunFolder(path), step
    if step is not None:
        raise UserError(f"A step can be chosen only of a run, and {path} is not a run's folder.")
    place = path.resolve()
    for run in (RunFolder(parent) for parent in place.parents[:3] if RunFolder(parent).settings.exists()):
        steps = {run.start: 0, run.model: run.final_step()}
        for number, checkpoint in run.by_step("checkpoints"):
            steps |= dict.fromkeys((checkpoint, run.checkpoint_model(number), run.checkpoint_state(number)), number)
        if place == run.model and steps[place] is None:
            raise UserError(f"{path} is left from before its run was continued. Name the run, or one of its steps.")
        if place in steps:
            return run, steps[place]
    return RunFolder(path), None


def default_step(run: RunFolder) -> int:
    """A finished run's last step, or else the latest that it evaluated. With evaluations off, its latest checkpoint."""
    if (final := run.final_step()) is not None:
        return final
    return max([step for step, path in run.by_step("evals") if path.suffix == ".json"] or run.kept_steps() or [0])


def evaluated_in_training(run: RunFolder, step: int) -> bool:
    """Whether the training loop evaluated the step, and no other model has since been put in the final one's place."""
    evaluated, weights = run.checkpoint_model(step), run.weights(step)
    replaced = weights == run.model and evaluated.is_dir() and weights_digest(evaluated) != weights_digest(run.model)
    return run.evaluation(step).exists() and run.evaluation_rollouts(step).exists() and not replaced


def read_groups(path: Path) -> list[list[Rollout]]:
    try:
        return list(read_rollout_groups(path))
    except (FileNotFoundError, EOFError, BadGzipFile, zlib.error):
        raise UserError(
            f"{path} is missing or damaged. Without it, `delta-world eval` plays its episodes again."
        ) from None


def _current(folder: RunFolder, subject: str, step: int | None) -> Record | None:
    """A stored result, unless the model that it is about has been replaced."""
    if not folder.result(subject, step).exists():
        return None
    record = read_record(folder.result(subject, step))
    if step is None:
        weights = folder.path if (folder.path / "config.json").exists() else None
    elif (weights := folder.weights(step)) is None and record["step_digest"] != step_digest(folder, step):
        return None
    return record if weights is None or record["model_digest"] == weights_digest(weights) else None
