"""Read each model's evaluation, and refuse unless all were made alike."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.compare.models import Model
from delta_world.evaluation.stored import LIMITS, Evaluation, find_evaluation

_DEFAULT_EPISODES = "--set eval.world_model_episodes=null"
_API_LIMITS = {"max_turns": "api.max_turns", "max_new_tokens": "api.max_tokens"}


def read_alike(models: Sequence[Model], split: str) -> dict[Model, Evaluation]:
    """Those that are unlike the most are named, each with the command that brings it into line."""
    found = {model: own for model in models if (own := find_evaluation(model.folder.path, split, model.step))}
    # `eval` plays only this release's tasks, so any evaluation that it is asked for will have their version.
    every = [evaluation.conditions | {"tasks_version": CATALOG.VERSION} for evaluation in found.values()]
    usual = max(every, key=lambda own: ("system_prompt" not in own, every.count(own)), default={"split": split})
    if len({_is_by_api(own) for own in every}) > 1:
        api = next(model for model in found if _is_by_api(found[model].conditions))
        raise UserError(
            f"{api.path} holds an API model's evaluation, whose limits on tokens are not those of the others."
            " Leave it out; `delta-world eval` gives its own intervals."
        )
    if len(found) < len(models) or any(own.conditions != found[models[0]].conditions for own in found.values()):
        odd = [model for model in models if model not in found or found[model].conditions != usual]
        like = next((model for model in found if found[model].conditions == usual), None)
        reasons = [_reason(model, found.get(model), usual, like) for model in odd]
        commands = [eval_command(model, found.get(model), usual) for model in odd]
        raise UserError(_message("The runs were not evaluated alike." if found else "", reasons, commands))
    _check_instances(found)
    _check_world_models(found)
    return found


def eval_command(model: Model, evaluation: Evaluation | None, wanted: Record) -> str:
    """It spells out whatever `eval` would otherwise take from the run's settings."""
    words = ["delta-world", "eval", *_target(model, evaluation), "--split", wanted["split"]]
    if "samples" in wanted:
        words += ["--per-family", str(wanted["per_family"]), "--samples", str(wanted["samples"])]
        if wanted["families"] != sorted(model.settings.get("train", {}).get("families") or CATALOG.FAMILIES):
            words += [word for family in wanted["families"] for word in ("--family", family)]
        for name in LIMITS:
            if (value := wanted[f"agent.{name}"]) not in (None, model.settings.get("agent", {}).get(name)):
                key = _API_LIMITS.get(name) if _is_by_api(wanted) else None
                words += ["--set", f"{key or f'agent.{name}'}={value}"]
        if (thinking := "agent.thinking" in wanted) != model.settings.get("agent", {}).get("thinking", False):
            words += ["--set", f"agent.thinking={json.dumps(thinking)}"]
    return shlex.join(words)


def _target(model: Model, evaluation: Evaluation | None) -> list[str]:
    """A folder that holds only results has them from `--out`, and they name their model."""
    if model.settings or (model.path / "config.json").exists():
        return [str(model.path)]
    name, _, step = evaluation.model.partition(", step ") if evaluation else ("MODEL", "", "")
    return [name, *(["--step", step] if step else []), "--out", str(model.path)]


def _is_by_api(conditions: Record) -> bool:
    return conditions["agent.context_tokens"] is None


def _reason(model: Model, evaluation: Evaluation | None, usual: Record, like: Model | None) -> str:
    if evaluation is None:
        return f"{model.path} has no evaluation on {usual['split']}."
    own = evaluation.conditions
    if own["tasks_version"] != CATALOG.VERSION:
        return (
            f"{model.path} was evaluated on version {own['tasks_version']} of the tasks and verifiers,"
            f" and this release has version {CATALOG.VERSION}."
        )
    keys = [key for key in {**usual, **own} if own.get(key) != usual.get(key)]
    others = f"{like.path} has" if like else "the others have"
    return f"{model.path} has {_values(own, keys)}, and {others} {_values(usual, keys)}."


def _values(conditions: Record, keys: Iterable[str]) -> str:
    return ", ".join(f"{key}={json.dumps(conditions.get(key))}" for key in keys)


def _message(lead: str, reasons: Sequence[str], commands: Sequence[str]) -> str:
    return " ".join([lead, *reasons, "Run:"]).strip() + "".join(f"\n  {command}" for command in commands)


def _check_instances(found: Mapping[Model, Evaluation]) -> None:
    kinds = {model: {instance.task: instance.kind for instance in own.instances} for model, own in found.items()}
    first, *others = kinds
    for model in others:
        if tasks := sorted(task for task, _ in kinds[first].items() ^ kinds[model].items()):
            raise UserError(
                f"{tasks[0]} was not the same task for {first.path} and {model.path}: the task generators changed"
                " between their evaluations. Delete the evaluations in evals/SPLIT/ and make both with one release."
            )


def _check_world_models(found: Mapping[Model, Evaluation]) -> None:
    digests = {model: own.world_model["digest"] for model, own in found.items() if own.world_model}
    if len(set(digests.values())) > 1:
        sets = ", ".join(f"{digest} for {model.path}" for digest, model in {d: m for m, d in digests.items()}.items())
        commands = [f"{eval_command(m, found[m], found[m].conditions)} {_DEFAULT_EPISODES}" for m in digests]
        raise UserError(_message("The world-model scores are of different sets of episodes:", [f"{sets}."], commands))
