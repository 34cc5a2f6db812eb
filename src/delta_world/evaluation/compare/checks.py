"""Whether models can be compared: what is refused, and the notes on what else differs between them."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.settings.schema import with_task_choice
from delta_world.environment import CATALOG
from delta_world.evaluation.compare.arms import STEP, Arm, Model, differing, recipes_of
from delta_world.evaluation.stored import LIMITS, Evaluation, find_evaluation
from delta_world.evaluation.text import FEW_FAMILIES, listed
from delta_world.monitoring.history import grouped

_DEFAULT_EPISODES = "--set eval.world_model_episodes=null"
_API_LIMITS = {"max_turns": "api.max_turns", "max_new_tokens": "api.max_tokens"}


def read_alike(models: Sequence[Model], split: str) -> dict[Model, Evaluation]:
    """Those that are unlike the most are named, each with the command that brings it into line."""
    found = {model: own for model in models if (own := find_evaluation(model.folder.path, split, model.step))}
    # `eval` plays only this release's tasks, so any evaluation that it is asked for will have their version.
    _check_digests(found)
    every = [evaluation.conditions | {"tasks_version": CATALOG.VERSION} for evaluation in found.values()]
    usual = max(every, key=lambda own: ("system_prompt" not in own, every.count(own)), default={"split": split})
    if len({_is_by_api(own) for own in every}) > 1:
        api = next(model for model in found if _is_by_api(found[model].conditions))
        raise UserError(
            f"{api.path} holds an API model's evaluation, whose limits on tokens are not those of the others."
            " Leave it out, or put the models side by side with `delta-world report`."
        )
    if len(found) < len(models) or any(own.conditions != found[models[0]].conditions for own in found.values()):
        odd = [model for model in models if model not in found or found[model].conditions != usual]
        like = next((model for model in found if found[model].conditions == usual), None)
        reasons = [_reason(model, found.get(model), usual, like) for model in odd]
        sources = (
            next(own for own in found.values() if own.conditions["families"] == usual["families"]) if found else None
        )
        commands = [eval_command(model, found.get(model), usual, sources) for model in odd]
        raise UserError(_message("The runs were not evaluated alike." if found else "", reasons, commands))
    _check_instances(found)
    _check_world_models(found)
    return found


def eval_command(model: Model, evaluation: Evaluation | None, wanted: Record, like: Evaluation | None = None) -> str:
    """It spells out whatever `eval` would otherwise take from the run's settings. `like` has the wanted families."""
    source = like or evaluation
    words = ["delta-world", "eval", *_target(model, evaluation), "--split", wanted["split"]]
    if "samples" in wanted:
        words += ["--per-family", str(wanted["per_family"]), "--samples", str(wanted["samples"])]
        words += _task_options(model, wanted["families"], source.record.get("tasksets", []) if source else [])
        for name in LIMITS:
            if (value := wanted[f"agent.{name}"]) not in (None, model.settings.get("agent", {}).get(name)):
                key = _API_LIMITS.get(name) if _is_by_api(wanted) else None
                words += ["--set", f"{key or f'agent.{name}'}={value}"]
        if (thinking := "agent.thinking" in wanted) != model.settings.get("agent", {}).get("thinking", False):
            words += ["--set", f"agent.thinking={json.dumps(thinking)}"]
    return shlex.join(words)


def _task_options(model: Model, families: Sequence[str], own_tasksets: Sequence[str]) -> list[str]:
    """The task sets also choose the world-model score's episodes. A model outside a run has no default to rely on.

    A user's own sets are only named, never loaded: their folders may be elsewhere, and may hold code.
    """
    if own_tasksets:
        return [f"--taskset={name}" for name in own_tasksets] + [f"--family={family}" for family in families]
    tasksets, options = _tasksets_with(families), []
    stored = with_task_choice(model.settings)
    known = [name for name in stored["tasksets"] if name in CATALOG.TASKSETS]
    own = sorted(stored.get("train", {}).get("families") or CATALOG.families_of(known))
    if not model.settings or _tasksets_with(own) != tasksets or known != stored["tasksets"]:
        own, options = CATALOG.families_of(tasksets), [("--taskset", name) for name in tasksets]
    if own != families:
        options += [("--family", family) for family in families]
    return [word for option in options for word in option]


def _tasksets_with(families: Sequence[str]) -> list[str]:
    return [name for name, own in CATALOG.TASKSETS.items() if set(own) & set(families)]


def _target(model: Model, evaluation: Evaluation | None) -> list[str]:
    """A folder that holds only results has them from `--out`, and they name their model."""
    if model.settings or (model.path / "config.json").exists():
        return [str(model.path)]
    name, _, step = evaluation.record["model"].partition(", step ") if evaluation else ("MODEL", "", "")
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
    keys = [key for key in {**usual, **own} if own.get(key) != usual.get(key) and key != "task_digests"]
    others = f"{like.path} has" if like else "the others have"
    return f"{model.path} has {_values(own, keys)}, and {others} {_values(usual, keys)}."


def _values(conditions: Record, keys: Iterable[str]) -> str:
    families, tasksets = conditions["families"], _tasksets_with(conditions["families"])
    is_whole = families[FEW_FAMILIES:] and families == CATALOG.families_of(tasksets)
    named = conditions | {
        "families": f"all of {listed(tasksets)}" if is_whole else [*map(CATALOG.family_label, families)]
    }
    return ", ".join(f"{key}={json.dumps(named.get(key))}" for key in keys)


def _message(lead: str, reasons: Sequence[str], commands: Sequence[str]) -> str:
    return " ".join([lead, *reasons, "Run:"]).strip() + "".join(f"\n  {command}" for command in commands)


def _check_digests(found: Mapping[Model, Evaluation]) -> None:
    """Which version is the present one is not known here, and `eval` plays nothing for a model that has it."""
    first: dict[str, tuple[Model, str]] = {}
    for model, own in found.items():
        for family, digest in own.conditions.get("task_digests", {}).items():
            if (other := first.setdefault(family, (model, digest)))[1] != digest:
                reason = f"{other[0].path} and {model.path} were evaluated on different versions of it."
                commands = [eval_command(each, found[each], found[each].conditions) for each in found]
                raise UserError(_message(f"The family {family}, or its tables, was edited:", [reason], commands))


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


def notes_on(
    arms: Sequence[Arm], pairs: Sequence[tuple[Arm, Arm]], evaluations: Mapping[Model, Evaluation], lost: Sequence[str]
) -> Iterator[str]:
    """What a reader must know before trusting a comparison."""
    yield from _on_seeds(arms, pairs)
    yield from _on_training(arms)
    if lost:
        yield (
            f"{len(lost)} of the instances, such as {lost[0]}, had no episode that counts in some run,"
            " and are left out for every arm."
        )
    yield from _on_world_models(evaluations)


def _on_seeds(arms: Sequence[Arm], pairs: Sequence[tuple[Arm, Arm]]) -> Iterator[str]:
    if alone := [arm.name for arm in arms if arm.is_trained and len(arm.models) == 1]:
        yield (
            f"With one seed of {listed(alone)}, training noise is not measured. The intervals hold for these very"
            " models, and another seed could differ by more."
        )
    if two := [arm.name for arm in arms if len(arm.models) == 2]:
        yield f"Two seeds of {listed(two)} say little of training noise, so the intervals are wide. A third helps much."
    for arm, baseline in pairs:
        if arm.is_trained and baseline.is_trained and arm.seeds != baseline.seeds:
            yield f"{arm.name} and {baseline.name} have different seeds, so they are paired by instance alone."


def _on_training(arms: Sequence[Arm]) -> Iterator[str]:
    runs = [model for arm in arms for model in arm.models if model.settings]
    starts = grouped((model for model in runs if model.start), lambda model: model.start)
    if len(starts) > 1:
        two = listed(alike[0].path for alike in list(starts.values())[:2])
        yield (
            f"The runs start from {len(starts)} different SFT checkpoints, such as those of {two}."
            " A difference may have been there at the start."
        )
    if unfinished := [model for model in runs if model.step and model.folder.final_step() is None]:
        yield f"Not finished: {listed(f'{model.path} (compared at step {model.step})' for model in unfinished)}."
    if changed := [model.path for model in runs if model.step and model.folder.changes.exists()]:
        yield f"Resumed with changed settings, and grouped by the last ones (see changes.jsonl): {listed(changed)}."
    trains = [model.settings["train"] for model in runs if model.step]
    if trains[1:] and any(own.get("task_sampling") == "adaptive" and not own.get("tasks") for own in trains):
        yield (
            "Under adaptive task sampling each run chose its own prompts, so training rewards cannot be compared."
            " The evaluations are of the same tasks."
        )
    trained = {arm.models[0]: arm.name for arm in arms if arm.is_trained}
    recipes = recipes_of(list(trained))
    for key in differing(recipes.values()):
        values = listed(f"{recipes[model][key]} for {name}" for model, name in trained.items())
        if key == STEP:
            yield f"The arms were trained for different numbers of steps: {values}."
        elif not all(f"{key}=" in name for name in trained.values()):
            yield f"The arms also differ in {key}: {values}."


def _on_world_models(evaluations: Mapping[Model, Evaluation]) -> Iterator[str]:
    if bare := [m for m, own in evaluations.items() if not own.world_model and own.conditions["agent.context_tokens"]]:
        command = eval_command(bare[0], evaluations[bare[0]], evaluations[bare[0]].conditions)
        who = listed(model.path for model in bare) if len(bare) < len(evaluations) else "any of the runs"
        yield f"There is no world-model score for {who}. To add one: `{command}`{', and so on' * (len(bare) > 1)}."
    scores = [own.world_model for own in evaluations.values() if own.world_model]
    if len({score["context_tokens"] for score in scores}) > 1 and any(score["windowed"] for score in scores):
        yield "The world-model scores were taken with contexts of different lengths, and some episodes did not fit."
