"""What a reader must know before trusting a comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from delta_world.evaluation.compare.alike import eval_command
from delta_world.evaluation.compare.arms import STEP, Arm, differing, recipes_of
from delta_world.evaluation.compare.models import Model
from delta_world.evaluation.stored import Evaluation


def notes_on(
    arms: Sequence[Arm], pairs: Sequence[tuple[Arm, Arm]], evaluations: Mapping[Model, Evaluation], lost: Sequence[str]
) -> Iterator[str]:
    yield from _on_seeds(arms, pairs)
    yield from _on_training(arms)
    if lost:
        yield (
            f"{len(lost)} of the instances, such as {lost[0]}, had no episode that counts in some run,"
            " and are left out for every arm."
        )
    yield from _on_world_models(evaluations)


def listed(names: Iterable[object]) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


def _on_seeds(arms: Sequence[Arm], pairs: Sequence[tuple[Arm, Arm]]) -> Iterator[str]:
    if alone := [arm.name for arm in arms if arm.is_trained and len(arm.models) == 1]:
        yield (
            f"With one seed of {listed(alone)}, training noise is not measured. The intervals hold for these very"
            " models, and another seed could differ by more."
        )
    if two := [arm.name for arm in arms if len(arm.models) == 2]:
        yield f"Two seeds of {listed(two)} say little of training noise, so the intervals are wide. A third helps much."
    for arm, baseline in pairs:
        if arm.is_trained and baseline.is_trained and not arm.shares_seeds(baseline):
            yield f"{arm.name} and {baseline.name} have different seeds, so they are paired by instance alone."


def _on_training(arms: Sequence[Arm]) -> Iterator[str]:
    runs = [model for arm in arms for model in arm.models if model.settings]
    starts: dict[str, Model] = {}
    for model in runs:
        if model.start:
            starts.setdefault(model.start, model)
    if len(starts) > 1:
        two = listed(model.path for model in list(starts.values())[:2])
        yield (
            f"The runs start from {len(starts)} different S0s, such as those of {two}."
            " A difference may have been there at the start."
        )
    if unfinished := [model for model in runs if model.step and model.folder.final_step() is None]:
        yield f"Not finished: {listed(f'{model.path} (compared at step {model.step})' for model in unfinished)}."
    if changed := [model.path for model in runs if model.step and model.folder.changes.exists()]:
        yield f"Resumed with changed settings, and grouped by the last ones (see changes.jsonl): {listed(changed)}."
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
