"""The stored record of an evaluation, and its reader. This needs no torch.

The training loop and `delta-world eval` write the same record, to `evals/step-N.json` and `evals/SPLIT/step-N.json`.
A damaged one is refused here, before any metric is taken from it.
"""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import NotEmpty, Record, Shape, read_record, read_rollout_groups
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.environment import CATALOG, task_digest
from delta_world.evaluation.behavior import METRICS
from delta_world.evaluation.digests import step_digest, weights_digest
from delta_world.evaluation.summary import Instance, summarize
from delta_world.monitoring.history import tasks_version

WORLD_MODEL = "world-model"
PARTS = ("all", "predictable")
"""The tokens that a world-model score is given for."""
LIMITS = ("temperature", "max_turns", "max_new_tokens", "context_tokens")
"""The agent's settings that change what an episode can be."""
SIZE = {"split": str, "families": NotEmpty([str]), "per_family": int, "samples": int}
"""The conditions that say which episodes are played. The others say how."""
RUN_SETTINGS = {
    "arm": str,
    "seed": int,
    "tasksets?": [str],
    "model": {"name": str},
    "train": {"steps": int, "families?": [str]},
    "eval": {"every": NotEmpty(int)},
    "agent": dict.fromkeys(LIMITS, (float, None)),
    "guard?": {"window?": int},
    "guide?": dict,
}
"""What `compare` and `report` need in a run's settings."""

_PLAY_AGAIN = "Without it, `delta-world eval` plays its episodes again."
_STAMP = {"model": str, "model_digest": (str, None), "step": (int, None), "step_digest?": str}
_INSTANCE = {field.name: field.type for field in fields(Instance)}
_VERSIONS = {"tasks_version?": int, "task_digests?": {"*": str}}
_BEHAVIOR = {f"{name}?": (float, None) for name in METRICS} | {"failures?": [{"reason": str, "episodes": int}]}
_RECORD = {
    **_STAMP,
    **_BEHAVIOR,
    "seed": int,
    "rollouts": str,
    "instances": int,
    "conditions": SIZE | {f"agent.{name}": (float, None) for name in LIMITS} | _VERSIONS,
    "tasksets?": [str],
    "by_instance": NotEmpty([_INSTANCE]),
}
_RATE = {"pass_at_1": float, "low": float, "high": float}
_SCORE = {f"{unit}{end}": float for unit in ("nats_per_token", "bits_per_byte") for end in ("", "_low", "_high")}
_SUMS = {part: {"nats": float, "tokens": float, "bytes": float} for part in PARTS}
_WORLD_MODEL_SCORE = {
    **_STAMP,
    **dict.fromkeys(PARTS, _SCORE),
    "digest": str,
    "context_tokens": int,
    "windowed": int,
    "by_episode": NotEmpty([{"family": str, "kind": str, **_SUMS}]),
}


@dataclass(frozen=True)
class Evaluation:
    """One model on one split."""

    record: Record
    """All that is stored: the pass rates with their intervals, and the counts of episodes."""
    step: int | None
    conditions: Record
    """Two evaluations are comparable when these are equal. The seed is not among them."""
    instances: list[Instance]
    world_model: Record | None
    """Two scores are comparable when their `digest` is equal. `None` if the model has not been given one."""
    rollouts: Path

    def groups(self) -> list[list[Rollout]]:
        """Each instance's rollouts, the left-out ones too."""
        stored = {group[0].task: group for group in self.stored_groups()}
        return [stored[instance.task][: self.conditions["samples"]] for instance in self.instances]

    def stored_groups(self) -> list[list[Rollout]]:
        """The whole file of rollouts, which may also hold what evaluations of other sizes played."""
        groups = read_groups(self.rollouts)
        kept = Counter(rollout.task for group in groups for rollout in group if rollout.kept)
        if short := [instance.task for instance in self.instances if kept[instance.task] < instance.kept]:
            raise UserError(f"{self.rollouts} is damaged: it lacks episodes of {short[0]}. {_PLAY_AGAIN}")
        return groups


def task_subject(task: str) -> str:
    """Where under `evals` the evaluation of one task goes, so that it does not replace its split's."""
    return task.replace("/", "/tasks/", 1)


def conditions_of(tasks: Sequence[str], samples: int, agent: Record) -> Record:
    split, families = tasks[0].split("/")[0], sorted({task.split("/")[1] for task in tasks})
    size = {"split": split, "families": families, "per_family": len(tasks) // len(families), "samples": samples}
    size |= {"agent.thinking": True} if agent.get("thinking") else {}
    if digests := {family: task_digest(family) for family in families if task_digest(family)}:
        size["task_digests"] = digests
    return size | {f"agent.{name}": agent[name] for name in LIMITS} | {"tasks_version": CATALOG.VERSION}


def model_stamp(run: RunFolder, step: int, digest: str | None = None) -> Record:
    """What a record says of a run's model. `digest` is of its weights: by default those exported, if there are any."""
    if digest is None and run.checkpoint_model(step).is_dir():
        digest = weights_digest(run.checkpoint_model(step))
    name = f"{run.path}, step {step}"
    return {"model": name, "model_digest": digest, "step": step, "step_digest": step_digest(run, step)}


def read_evaluation(path: Path | str, split: str = "dev", step: int | None = None) -> Evaluation:
    """The latest evaluation of a run's model, a model folder or an `--out` folder. With none, a `UserError`."""
    if found := find_evaluation(expand_home(path), split, step):
        return found
    raise not_evaluated(path, split, step)


def not_evaluated(path: Path | str, split: str, step: int | None = None) -> UserError:
    command = f"delta-world eval {shlex.quote(str(path))} --split {split}" + ("" if step is None else f" --step {step}")
    return UserError(f"{path} has no evaluation of its present model on {split}. Make one with `{command}`.")


def find_evaluation(path: Path, split: str = "dev", step: int | None = None) -> Evaluation | None:
    """As `read_evaluation`, but `None` if there is none. A run's `step` defaults to `default_step`."""
    CATALOG.task_ids(split, ())
    folder, step = _model_at(path, step)
    return stored_by_eval(folder, split, step) or stored_by_training(folder, split, step)


def find_task_evaluations(path: Path, split: str) -> list[Evaluation]:
    """What `eval --task` stored."""
    folder, step = _model_at(path, None)
    evals = folder.path / "evals"
    subjects = sorted(place.relative_to(evals).as_posix() for place in evals.glob(task_subject(f"{split}/*/*")))
    return [found for subject in subjects if (found := stored_by_eval(folder, subject, step))]


def _model_at(path: Path, step: int | None) -> tuple[RunFolder, int | None]:
    if not path.is_dir():
        raise UserError(f"There is no folder {path}.")
    folder, step = locate(path, step)
    return folder, default_step(folder) if step is None and folder.settings.exists() else step


def stored_by_eval(folder: RunFolder, split: str, step: int | None) -> Evaluation | None:
    record = _read_if_current(folder, split, step, _RECORD | _RATE | {"families": {"*": _RATE | _BEHAVIOR}})
    return _evaluation(folder, folder.result(split, step), record) if record else None


def stored_by_training(run: RunFolder, split: str, step: int | None) -> Evaluation | None:
    """A run deletes the evaluations of steps that it repeats, so only its final model can have been replaced."""
    if step is None or split != "dev" or not (path := run.evaluation(step)).exists():
        return None
    if "conditions" in read_record(path):
        record = read_record(path, _RECORD)
    elif run.evaluation_rollouts(step).exists():
        record = _upgraded(run, step)
    else:
        return None
    is_replaced = run.weights(step) == run.model and record["model_digest"] not in (None, weights_digest(run.model))
    return None if is_replaced else _evaluation(run, path, record)


def _upgraded(run: RunFolder, step: int) -> Record:
    """The first release's training loop stored only pass@1 and counts. Its rollouts and settings give the rest."""
    record, rollouts = read_record(run.evaluation(step), {"step": int, "episodes": int}), run.evaluation_rollouts(step)
    settings = read_record(run.settings, {"seed": int, "agent": dict.fromkeys(LIMITS, float)})
    groups = read_groups(rollouts)
    if (held := sum(map(len, groups))) != (played := record["episodes"]):
        raise UserError(f"{rollouts} is damaged: it holds {held} episodes, and {played} were played. {_PLAY_AGAIN}")
    conditions = conditions_of([group[0].task for group in groups], len(groups[0]), settings["agent"])
    conditions["tasks_version"] = tasks_version(record)
    about = {"seed": settings["seed"], "conditions": conditions, "rollouts": rollouts.name}
    return record | model_stamp(run, step) | about | summarize(groups)


def _evaluation(folder: RunFolder, path: Path, record: Record) -> Evaluation:
    conditions = record["conditions"] | {"tasks_version": tasks_version(record)}
    instances = [Instance(*map(stored.get, _INSTANCE)) for stored in record["by_instance"]]
    if odd := [instance.task for instance in instances if instance.passed > instance.kept]:
        raise UserError(f"{path} is damaged: its counts for {odd[0]} are not those of an evaluation.")
    family_of = {instance.task: instance.family for instance in instances}
    expected = dict.fromkeys(conditions["families"], conditions["per_family"])
    if len(family_of) < len(instances) or Counter(family_of.values()) != expected:
        raise UserError(f"{path} is damaged: it does not hold {conditions['per_family']} instances of each family.")
    step = record["step"] if folder.settings.exists() else None
    score = _read_if_current(folder, WORLD_MODEL, step, _WORLD_MODEL_SCORE)
    if step is None and score and score["model_digest"] != record["model_digest"]:
        score = None  # Another model was evaluated into the same folder.
    return Evaluation(record, step, conditions, instances, score, path.parent / record["rollouts"])


def _read_if_current(folder: RunFolder, subject: str, step: int | None, shape: Shape) -> Record | None:
    """What `eval` stored, unless the model that it is about has been replaced."""
    if not folder.result(subject, step).exists():
        return None
    record = read_record(folder.result(subject, step), shape)
    if step is None:
        weights = folder.path if (folder.path / "config.json").exists() else None
    elif (weights := folder.weights(step)) is None and record.get("step_digest") != step_digest(folder, step):
        return None
    return record if weights is None or record["model_digest"] == weights_digest(weights) else None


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


def read_groups(path: Path) -> list[list[Rollout]]:
    try:
        return list(read_rollout_groups(path))
    except UserError as error:
        raise UserError(f"{error} {_PLAY_AGAIN}") from None
