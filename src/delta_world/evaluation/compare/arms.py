"""Which runs are seeds of one arm, and what each arm is called."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.evaluation.compare.models import Model

START = "S0"
STEP = "step"

_USUAL_BASELINE = "grpo"
_OF_START = ("model.", "warm_start.")
_NO_EFFECT = ("arm", "seed", "eval.", "train.start", "train.save", "warm_start.checkpoint_every")
_ALSO_MATTER = (
    *("guide.", "engine.name", "engine.precision", "sampler.eager", "sampler.graphs", "sampler.prefix_caching"),
    *("nemo.policy", "nemo.grpo", "nemo.loss_fn", "guard.drill_share"),
)
"""A run may be resumed with other values of these, but they change what it learns."""

_Recipe = dict[str, str]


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

    def shares_seeds(self, other: "Arm") -> bool:
        return self.seeds == other.seeds


def group(models: Sequence[Model]) -> list[Arm]:
    """Runs of one arm that differ in more than their seed are labelled with what sets them apart."""
    arms = []
    for name in dict.fromkeys(map(_plain_name, models)):
        recipes = recipes_of([model for model in models if _plain_name(model) == name])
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
    """The settings that shaped each model. How S0 was made says nothing once they are seen to share it."""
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
    defaults = Settings().model_dump(mode="json")
    # A setting that is newer than the run had its default, and a guide that is off has no settings.
    stored = {**model.settings, **({} if _is_guided(model) else {"guide": {}})}
    values = {
        key.name: key.value_in(stored if key.is_in(stored) else defaults)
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
    groups: dict[frozenset[tuple[str, str]], list[Model]] = {}
    for model, recipe in recipes.items():
        groups.setdefault(frozenset(recipe.items()), []).append(model)
    return list(groups.values())


def _with_repeated_seeds(recipes: dict[Model, _Recipe]) -> list[Model]:
    return [model for own in _equal_recipes(recipes) if len({m.seed for m in own}) < len(own) for model in own]
