"""What can be refused before any work is done."""

from pathlib import Path

from delta_world.core.errors import Refusal
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.signals.guard import levels
from delta_world.tasks import FAMILIES, kind_of
from delta_world.training.arms import get_arm


def check_settings(settings: Settings) -> None:
    """Check the arm, rules, families, kinds and tasks that settings name. This needs neither torch nor Java."""
    get_arm(settings)
    levels(settings.guard)
    for family in settings.train.families:
        if family not in FAMILIES:
            raise Refusal(f"train.families names {family!r}, but the families are {', '.join(FAMILIES)}.")
    kinds = [kind for family in FAMILIES.values() for kind in family.kinds]
    for kind in settings.warm_start.left_out_kinds:
        if kind not in kinds:
            raise Refusal(f"warm_start.left_out_kinds names {kind!r}, but the kinds are {', '.join(kinds)}.")
    for task in settings.train.tasks:
        kind_of(task)
        if not task.startswith("train/"):
            raise Refusal(f"train.tasks names {task}, which is held out. A run trains on the train split only.")


def find_start_model(given: Path) -> Path:
    """The model folder that `train.start` means."""
    run = RunFolder(given)
    if run.settings.exists():
        if not run.start.is_dir():
            raise Refusal(f"The run in {given} has no S0 to share yet.")
        return run.start
    if not (given / "config.json").exists():
        problem = "is neither a run nor a model folder with a config.json" if given.exists() else "does not exist"
        raise Refusal(f"The S0 given, {given}, {problem}.")
    return given
