"""The splits, the task sets, their families, and the ids that name tasks."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

from delta_world.core.discovery import public_modules
from delta_world.core.environment import OPERATIONS, STUDY, Script
from delta_world.core.errors import UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.tasks.draw import Draw
from delta_world.tasks.own import installed_names, load_taskset
from delta_world.tasks.task import Family, Task

VERSION = 3
"""Of the tasks and verifiers. Raise it with any change to a prompt, a fixture or a verdict: evaluations record it."""

_HARD_SPLIT = "test-ood-hard"
_ID = re.compile(r"([^/]+)/([^/]+)/(0|[1-9][0-9]{0,599})")  # Python may refuse to parse a longer number.
_PACKAGES = {STUDY: "delta_world.tasks.families", OPERATIONS: "delta_world.tasks.operations"}


def _discover() -> dict[str, ModuleType]:
    found: dict[str, ModuleType] = {}
    for module in (module for package in _PACKAGES.values() for module in public_modules(package)):
        family = module.FAMILY
        if family.letter in found:
            raise UserError(f"{module.__name__} takes the letter {family.letter}, which another family has.")
        found[family.letter] = module
    return dict(sorted(found.items()))


_MODULES = _discover()
SPLITS: tuple[str, ...] = ("train", "dev", "test-id", _HARD_SPLIT)
FAMILIES: dict[str, Family] = {letter: module.FAMILY for letter, module in _MODULES.items()}
TASKSETS: dict[str, tuple[str, ...]] = {
    name: tuple(letter for letter, module in _MODULES.items() if module.__package__ == package)
    for name, package in _PACKAGES.items()
}
_BARE_KINDS = {kind: letter for letter in reversed(TASKSETS[STUDY]) for kind in FAMILIES[letter].kinds}
"""The kinds that metrics name without their family, each with the first family of `study` that has it."""


def families_of(tasksets: Sequence[str], named: Sequence[str] = ()) -> list[str]:
    """The families of some task sets; or, if any are named, those, of whichever set.

    A user's own set is loaded when it is first named, and from then on its tasks are known to this process.
    """
    for name in tasksets:
        if name not in TASKSETS:
            _add_taskset(name)
    chosen = {_family(letter).letter for letter in named} or {letter for name in tasksets for letter in TASKSETS[name]}
    return sorted(chosen)


def _add_taskset(name: str) -> None:
    if (found := load_taskset(name)) is None:
        known = ", ".join([*_PACKAGES, *installed_names()])
        raise UserError(f"There is no task set {name!r}: it is not a folder, nor one of {known}.")
    families: dict[str, Family] = {}
    for place, family in found.items():
        taken = families.get(family.letter) or FAMILIES.get(family.letter)
        if taken and (family.letter in families or taken.digest != family.digest):
            raise UserError(f"{place} is the family {family.letter}, and so is another. Give it another name.")
        families[family.letter] = taken or family
    FAMILIES.update(families)
    TASKSETS[name] = tuple(families)


def own_tasksets() -> list[str]:
    return [name for name in TASKSETS if name not in _PACKAGES]


def own_families() -> list[str]:
    return [letter for letter in FAMILIES if letter not in _MODULES]


def draw_parameters(settings: WorkspaceSettings) -> None:
    """Run the queries of the user's tasks that have not been run on their present tables."""
    for family in FAMILIES.values():
        if family.parameters:
            family.parameters.rows(settings)


def describe_family(letter: str) -> dict[str, Any]:
    """For `adopt_family` in a client."""
    family = FAMILIES.get(letter)
    return {"digest": family and family.digest, "parameters": family and family.parameters and family.parameters.known}


def adopt_family(letter: str, described: dict[str, Any]) -> None:
    family, start = FAMILIES[letter], "Start it with `delta-world serve --taskset FOLDER`"
    if described["digest"] is None:
        raise UserError(f"The service does not have the family {letter}. {start}.")
    if described["digest"] != family.digest:
        raise UserError(f"The service has another version of the family {letter}, or of its tables. {start} again.")
    if family.parameters:
        family.parameters.known = described["parameters"]


def family_label(letter: str) -> str:
    """A family is named after its file: `time travel (A)`, `change feed`. A stored run may have one with no file."""
    name = _MODULES[letter].__name__.rpartition(".")[2] if letter in _MODULES else letter if letter[1:] else "family"
    return name.replace("_", " ") + ("" if name == letter else f" ({letter})")


def kind_name(family: str, kind: str) -> str:
    """What names a kind among all families: `erasure/combined`, or in `study` just `overwrite`."""
    return kind if _BARE_KINDS.get(kind) == family else f"{family}/{kind}"


def kinds_named(name: str) -> list[tuple[str, str]]:
    """Each (family, kind) that a name means. A bare one that `study` lacks means that kind of every family."""
    family, _, kind = name.rpartition("/")
    family = family or _BARE_KINDS.get(kind, "")
    return [(letter, kind) for letter, own in FAMILIES.items() if family in ("", letter) and kind in own.kinds]


def task_ids(split: str, families: Iterable[str] | None = None, per_family: int = 40) -> list[str]:
    """The first ids of each family in a split, family by family. The default families are those of `study`."""
    _check_split(split)
    chosen = [_family(letter).letter for letter in dict.fromkeys(TASKSETS[STUDY] if families is None else families)]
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


def names_of(task_id: str) -> Sequence[str]:
    """Without generating the task."""
    split, family, _ = _parse(task_id)
    return family.names(Draw(task_id), split == _HARD_SPLIT) if family.names else ()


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
