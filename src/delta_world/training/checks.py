"""What can be refused before any work is done."""

from pathlib import Path

from delta_world.algorithms import get_algorithm
from delta_world.core.errors import UserError
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.environment import CATALOG
from delta_world.monitoring.guard import levels


def check_settings(settings: Settings) -> None:
    """Check the arm, rules, families, kinds and tasks that settings name. This needs neither torch nor Java."""
    get_algorithm(settings)
    levels(settings.guard)
    for family in settings.train.families:
        if family not in CATALOG.FAMILIES:
            raise UserError(f"train.families names {family!r}, but the families are {', '.join(CATALOG.FAMILIES)}.")
    kinds = [kind for family in CATALOG.FAMILIES.values() for kind in family.kinds]
    for kind in settings.warm_start.left_out_kinds:
        if kind not in kinds:
            raise UserError(f"warm_start.left_out_kinds names {kind!r}, but the kinds are {', '.join(kinds)}.")
    for task in settings.train.tasks:
        CATALOG.kind_of(task)
        if not task.startswith("train/"):
            raise UserError(f"train.tasks names {task}, which is held out. A run trains on the train split only.")


def find_start_model(given: Path) -> Path:
    """The model folder that `train.start` means."""
    run = RunFolder(given)
    if run.settings.exists():
        if not run.start.is_dir():
            raise UserError(f"The run in {given} has no SFT checkpoint to share yet.")
        return run.start
    if not (given / "config.json").exists():
        problem = "is neither a run nor a model folder with a config.json" if given.exists() else "does not exist"
        raise UserError(f"The SFT checkpoint given, {given}, {problem}.")
    return given
