"""The splits, the families, and the ids that name tasks."""

import re
from collections.abc import Iterable
from functools import lru_cache
from types import ModuleType

from delta_world.core.discovery import public_modules
from delta_world.core.environment import Script
from delta_world.core.errors import UserError
from delta_world.tasks.draw import Draw
from delta_world.tasks.task import Family, Task

VERSION = 2
"""Of the tasks and verifiers. Raise it with any change to a prompt, a fixture or a verdict: evaluations record it."""

_HARD_SPLIT = "test-ood-hard"
_ID = re.compile(r"([^/]+)/([^/]+)/(0|[1-9][0-9]{0,599})")  # Python may refuse to parse a longer number.


def _discover(package: str) -> dict[str, ModuleType]:
    found: dict[str, ModuleType] = {}
    for module in public_modules(f"delta_world.tasks.{package}"):
        family = module.FAMILY
        if family.letter in found:
            raise UserError(f"{module.__name__} takes the letter {family.letter}, which another family has.")
        found[family.letter] = module
    return dict(sorted(found.items()))


_STUDY, _OPERATIONS = _discover("families"), _discover("operations")
_MODULES = _STUDY | _OPERATIONS
TASKSETS: dict[str, tuple[str, ...]] = {"study": tuple(_STUDY), "operations": tuple(_OPERATIONS)}
SPLITS: tuple[str, ...] = ("train", "dev", "test-id", _HARD_SPLIT)
FAMILIES: dict[str, Family] = {letter: module.FAMILY for letter, module in _MODULES.items()}


def family_label(letter: str) -> str:
    """A family is named after its file: `time travel (A)`. A stored run may have a letter that no file here has."""
    name = _MODULES[letter].__name__.rpartition(".")[2].replace("_", " ") if letter in _MODULES else "family"
    return name if letter in _OPERATIONS else f"{name} ({letter})"


def task_ids(split: str, families: Iterable[str] | None = None, per_family: int = 40) -> list[str]:
    """The first ids of each family in a split, family by family. The default is the task set `study`."""
    _check_split(split)
    chosen = [_family(letter).letter for letter in dict.fromkeys(_STUDY if families is None else families)]
    if per_family < 1:
        raise UserError(f"The number of tasks a family must be at least 1, not {per_family}.")
    return [f"{split}/{letter}/{number}" for letter in chosen for number in range(per_family)]


def kind_of(task_id: str) -> str:
    """A task's kind, without generating the task."""
    return _parse(task_id)[2]


@lru_cache(maxsize=64)
def get_task(task_id: str) -> Task:
    """Generate the task with an id such as `dev/A/0`."""
    split, family, kind = _parse(task_id)
    draw = Draw(task_id, turn=int(task_id.rpartition("/")[2]) // len(family.kinds))
    return Task(task_id, kind, family, family.generate(draw, kind, split == _HARD_SPLIT))


def prompt_of(task_id: str) -> str:
    return get_task(task_id).prompt


def solver_of(task_id: str) -> Script:
    return get_task(task_id).solve()


def _parse(task_id: str) -> tuple[str, Family, str]:
    match = _ID.fullmatch(task_id)
    if match is None:
        raise UserError(f"{task_id!r} is not a task id. An id is split/family/number, such as dev/A/0.")
    split, letter, number = match.groups()
    _check_split(split)
    family = _family(letter)
    return split, family, family.kinds[int(number) % len(family.kinds)]


def _check_split(split: str) -> None:
    if split not in SPLITS:
        raise UserError(f"There is no split {split!r}. The splits are {', '.join(SPLITS)}.")


def _family(letter: str) -> Family:
    if letter not in FAMILIES:
        raise UserError(f"There is no task family {letter!r}. The families are {', '.join(FAMILIES)}.")
    return FAMILIES[letter]
