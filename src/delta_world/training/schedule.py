"""What each step does. All of it follows from the settings and the step's number, so a resumed run repeats it."""

import random
from collections.abc import Sequence

from delta_world.core.seeds import derive_seed
from delta_world.core.settings import Settings
from delta_world.environment import CATALOG, families_of, is_study

# Low task numbers are for SFT, so RL starts far past them, at a number that the seed picks.
_FIRST_INSTANCE = 1_000_000
_STARTING_PLACES = 100_000_000


def prompts(settings: Settings, step: int) -> list[str]:
    """A step's task ids under uniform sampling. Families take turns across steps, as kinds do within a family."""
    count, fixed, letters = settings.train.prompts, settings.train.tasks, families_of(settings)
    turns = range((step - 1) * count, step * count)
    if fixed:
        return [fixed[turn % len(fixed)] for turn in turns]
    first = _first_number(settings)
    # A task's number decides its kind, and so its level. In step with each other, a step's families would be all hard.
    firsts = [first if is_study(letter) else first + place for place, letter in enumerate(letters)]
    return [f"train/{letters[place]}/{firsts[place] + lap}" for lap, place in (divmod(t, len(letters)) for t in turns)]


def task_of_kind(settings: Settings, family: str, kind: str, turn: int) -> str:
    """A new task for each `turn`, numbered past any that `prompts` gives, since a run may change between the two."""
    return _numbered(family, kind, _STARTING_PLACES + _first_number(settings) + turn)


def most_guided_kinds(settings: Settings) -> int:
    """In one step. Each weighs as much as a group, so the rest take turns, or they would drown the rollouts."""
    return max(16, settings.train.prompts)


def demonstrations(settings: Settings, step: int, family: str, kind: str) -> list[str]:
    """New tasks for the guide to show a kind on. They are the same for every seed, so runs share their cached calls.

    Every second one is of another of the family's kinds. Shown one cause alone, a model applies its fix to them all.
    """
    others = [other for other in CATALOG.FAMILIES[family].kinds if other != kind]
    tasks = []
    for slot in range(settings.guide.demonstrations):
        draw = random.Random(derive_seed("demonstrations", step, family, kind, slot))
        shown = others[int(draw.random() * len(others))] if slot % 2 and others else kind
        tasks.append(_numbered(family, shown, 3 * _STARTING_PLACES + int(draw.random() * _STARTING_PLACES)))
    return tasks


def _numbered(family: str, kind: str, lap: int) -> str:
    kinds = CATALOG.FAMILIES[family].kinds
    return f"train/{family}/{lap * len(kinds) + kinds.index(kind)}"


def _first_number(settings: Settings) -> int:
    return _FIRST_INSTANCE + derive_seed(settings.seed, "prompts") % _STARTING_PLACES


def episodes(settings: Settings, step: int, tasks: Sequence[str]) -> list[list[tuple[str, int]]]:
    """A group for each prompt: the task id and the sampling seed of each rollout."""
    return [
        [(task, derive_seed(settings.seed, "train", step, slot, rollout)) for rollout in range(settings.train.rollouts)]
        for slot, task in enumerate(tasks)
    ]


def learning_rates(settings: Settings, step: int, minibatches: int) -> list[float]:
    """One for each of a step's minibatches. The ramps are counted in steps, and move at every minibatch."""
    train = settings.train
    # In a short run the two ramps would overlap, so they shrink to meet at the full rate.
    shrunk = min(1, train.steps / (train.warmup_steps + train.cooldown_steps)) if train.cooldown_steps else 1
    rise, fall = (max(steps * shrunk * minibatches, 1) for steps in (train.warmup_steps, train.cooldown_steps))
    return [
        train.learning_rate * min((done + 1) / rise, 1, (train.steps * minibatches - done) / fall)
        for done in range((step - 1) * minibatches, step * minibatches)
    ]


def evaluates(settings: Settings, step: int) -> bool:
    return settings.eval.enabled and (step % settings.eval.every == 0 or step == settings.train.steps)


def exports(settings: Settings, step: int) -> bool:
    return evaluates(settings, step) or step == settings.train.steps


def may_overlap(settings: Settings, step: int) -> bool:
    """Whether the next step may be played while this one is learned from.

    No rollouts wait at a checkpoint, so it holds all that a run needs. And once a window the guard gets rollouts of the
    trainer's own weights, as only those show whether the sampler is right.
    """
    return settings.train.overlap and not checkpoints(settings, step) and step % settings.guard.window > 0


def checkpoints(settings: Settings, step: int) -> bool:
    return step % settings.train.checkpoint_every == 0 or exports(settings, step)
