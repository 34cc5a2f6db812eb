"""From the paths that the user gave to models, and from those to arms: which runs are seeds of one, and its name."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record, read_record
from delta_world.core.resume import by_name
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.evaluation.digests import step_digest, weights_digest
from delta_world.evaluation.stored import RUN_SETTINGS, default_step, locate
from delta_world.monitoring.history import grouped

START = "S0"
"""The name of the SFT checkpoint, as an arm."""
STEP = "step"

_USUAL_BASELINE = "grpo"
_OF_START = ("model.", "warm_start.")
_NO_EFFECT = ("arm", "seed", "eval.", "train.start", "train.save", "warm_start.checkpoint_every")
_ALSO_MATTER = (
    *("guide.", "engine.name", "engine.precision", "sampler.eager", "sampler.graphs", "sampler.prefix_caching"),
    *("nemo.policy", "nemo.grpo", "nemo.loss_fn", "guard.drill_share", "train.task_sampling", "train.overlap"),
)
"""A run may be resumed with other values of these, but they change what it learns."""

_Recipe = dict[str, str]


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    """As the user would name it to `delta-world eval`."""
    folder: RunFolder
    step: int | None
    settings: Record
    """Empty, with no step, if it is not of a run."""

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed")

    @cached_property
    def start(self) -> str | None:
        """A digest of its SFT checkpoint, if the run kept it."""
        return weights_digest(self.folder.start) if self.settings and self.folder.start.is_dir() else None


def find_models(paths: Sequence[Path]) -> tuple[list[Model], list[str]]:
    """The models, and a note on each run that is left out."""
    models, notes = [], []
    for path in paths:
        for model in _models_in(path):
            is_untrained = model.step == 0 and model.folder.path == model.path and model.settings["train"]["steps"]
            problem = f"{model.path} has been evaluated only before RL: it is running, or it was stopped"
            if not is_untrained:
                models.append(model)
            elif model.path == path:
                raise UserError(f"{problem}. Let it finish, or name its SFT checkpoint as {model.folder.start}.")
            else:
                notes.append(f"{problem}. It is left out.")
    if not models:
        raise UserError(" ".join(["There is nothing to compare.", *notes]))
    return _once_each(models), notes


def runs_in(path: Path) -> list[Path]:
    """The runs that a folder of runs stands for. Any other folder has none."""
    return [] if RunFolder(path).settings.exists() else sorted(file.parent for file in path.glob("*/settings.json"))


def _models_in(path: Path) -> Iterator[Model]:
    if not path.is_dir():
        raise UserError(f"{path} is a file, not a run's folder." if path.exists() else f"There is no folder {path}.")
    for place in runs_in(path) or [path]:
        folder, step = locate(place)
        if folder.settings.exists():
            settings = read_record(folder.settings, RUN_SETTINGS)
            yield Model(place, folder, default_step(folder) if step is None else step, settings)
        elif (place / "evals").is_dir() or (place / "config.json").exists():
            yield Model(place, folder, None, {})
        else:
            raise UserError(f"{path} is not a run, and holds no runs and no evaluation.")


def _once_each(models: Sequence[Model]) -> list[Model]:
    """An SFT checkpoint that runs share counts once. Any other repeat would pass for one more seed."""
    places: dict[tuple[Path, int | None], Model] = {}
    contents: dict[object, Model] = {}
    for model in models:
        if (first := places.setdefault((model.folder.path.resolve(), model.step), model)) is not model:
            also = "" if first.path == model.path else f", once as {model.path}"
            raise UserError(f"{first.path} is given twice{also}. Name each run once.")
        if (first := contents.setdefault(_content(model), model)) is not model and model.step:
            raise UserError(
                f"{model.path} is a copy of {first.path}, so that run is given twice. Name only one of them."
            )
    return list(contents.values())


def _content(model: Model) -> object:
    """A step's metrics hold its timings, so only a copy has the same ones."""
    if model.step:
        return model.settings["arm"], model.seed, model.start, step_digest(model.folder, model.step)
    return model.start or model


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    models: list[Model]
    """In order of seed."""

    @property
    def is_start(self) -> bool:
        return self.models[0].step == 0

    @property
    def is_trained(self) -> bool:
        return bool(self.models[0].step)

    @property
    def seeds(self) -> list[int | None]:
        return [model.seed for model in self.models]


def group(models: Sequence[Model]) -> list[Arm]:
    """Runs of one arm that differ in more than their seed are labelled with what sets them apart."""
    arms = []
    for name, alike in grouped(models, _plain_name).items():
        recipes = recipes_of(alike)
        # Two runs with one seed are not two seeds. They may have started apart, or be repeats.
        for model in _with_repeated_seeds(recipes):
            recipes[model][START] = (model.start or "unknown")[:6]
        for model in _with_repeated_seeds(recipes):
            recipes[model]["folder"] = str(model.path)
        keys = differing(recipes.values())
        for members in _equal_recipes(recipes):
            own = recipes[members[0]]
            marks = ", ".join(f"{key}={own[key]}" for key in keys if key in own)
            arms.append(Arm(f"{name} ({marks})" if marks else name, sorted(members, key=lambda m: m.seed or 0)))
    return arms


def choose_baseline(arms: Sequence[Arm], wanted: str | None) -> Arm:
    """By its name or by one of its runs. Unless told, plain GRPO, or else the first arm that was trained."""
    if wanted is None:
        if len(trained := [arm for arm in arms if not arm.is_start]) < 2:
            return min(arms, key=lambda arm: not arm.is_start)
        return min(trained, key=_unusualness)
    place = expand_home(Path(wanted)).resolve()
    named = [arm for arm in arms if arm.name == wanted]
    if found := named or [arm for arm in arms if any(model.path.resolve() == place for model in arm.models)]:
        return found[0]
    raise UserError(f"No arm is named {wanted!r}. Name a run, or one of: {', '.join(repr(arm.name) for arm in arms)}.")


def recipes_of(models: Sequence[Model]) -> dict[Model, _Recipe]:
    """The settings that shaped each model. Those of SFT say nothing if the models share its checkpoint."""
    one_start = len({model.start or model for model in models}) == 1
    recipes = {model: _recipe(model) for model in models}
    return {
        model: {key: value for key, value in recipe.items() if not (one_start and key.startswith(_OF_START))}
        for model, recipe in recipes.items()
    }


def differing(recipes: Iterable[_Recipe]) -> list[str]:
    every = list(recipes)
    keys = dict.fromkeys(key for recipe in every for key in recipe)
    return [key for key in keys if len({recipe.get(key) for recipe in every}) > 1]


def _plain_name(model: Model) -> str:
    return model.settings["arm"] if model.step else START if model.settings else model.path.resolve().name


def _recipe(model: Model) -> _Recipe:
    if not model.settings:
        return {}
    # A setting that is newer than the run had its default, and a guide that is off has no settings.
    own = by_name(model.settings | ({} if _is_guided(model) else {"guide": {}}))
    stored = by_name(Settings().model_dump(mode="json")) | own
    values = {
        key.name: stored[key.name]
        for key in KEYS
        if key.name.startswith(_ALSO_MATTER) or not (key.may_change or key.name.startswith(_NO_EFFECT))
        if model.step or key.name.startswith(_OF_START)
    }
    recipe = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    planned = model.settings["train"]["steps"]
    return recipe | {STEP: f"{model.step} of {planned}" if model.step not in (0, planned) else str(model.step)}


def _is_guided(model: Model) -> bool:
    return bool(model.settings.get("guide", {}).get("enabled"))


def _unusualness(arm: Arm) -> tuple[bool, bool, int]:
    return _plain_name(arm.models[0]) != _USUAL_BASELINE, _is_guided(arm.models[0]), -len(arm.models)


def _equal_recipes(recipes: dict[Model, _Recipe]) -> list[list[Model]]:
    return list(grouped(recipes, lambda model: frozenset(recipes[model].items())).values())


def _with_repeated_seeds(recipes: dict[Model, _Recipe]) -> list[Model]:
    return [model for own in _equal_recipes(recipes) if len({m.seed for m in own}) < len(own) for model in own]
