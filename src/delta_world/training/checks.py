"""What can be refused before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from delta_world.algorithms import get_algorithm
from delta_world.core.errors import UserError
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import require_train_extra
from delta_world.environment import CATALOG, families_of, of_operations
from delta_world.monitoring.guard import levels


def check_settings(settings: Settings) -> None:
    """Check the arm, rules, task sets, families, kinds and tasks that are named. This needs neither torch nor Java."""
    get_algorithm(settings)
    levels(settings.guard)
    CATALOG.families_of(settings.tasksets)  # Loads the user's own.
    for family in settings.train.families:
        if family not in CATALOG.FAMILIES:
            raise UserError(f"train.families names {family!r}, but the families are {', '.join(CATALOG.FAMILIES)}.")
    families = families_of(settings)
    for name in settings.warm_start.left_out_kinds:
        if not CATALOG.kinds_named(name):
            near = [family for family in CATALOG.FAMILIES if name.startswith(f"{family}/")] or families
            kinds = (CATALOG.kind_name(family, kind) for family in near for kind in CATALOG.FAMILIES[family].kinds)
            raise UserError(f"warm_start.left_out_kinds names {name!r}, but the kinds are {', '.join(kinds)}.")
    for task in settings.train.tasks:
        CATALOG.kind_of(task)
        if not task.startswith("train/"):
            raise UserError(f"train.tasks names {task}, which is held out. A run trains on the train split only.")


def check_overlap(settings: Settings) -> None:
    """For the commands that take RL steps. The others may share their settings, with another sampler."""
    if not settings.train.overlap:
        return
    needs = "train.overlap needs a sampler that keeps its own weights and goes on during an update"
    if settings.engine.name == "nemo" and settings.nemo.placement == "colocated":
        raise UserError(f"{needs}, and a colocated one sleeps. Set nemo.placement to own_gpu or own_node.")
    if settings.engine.name == "local" and not settings.sampler.server:
        raise UserError(f"{needs}, and PyTorch samples from the trainer's. Set sampler.python or sampler.url.")
    if settings.engine.name == "local" and settings.sampler.sleeps:
        raise UserError(f"{needs}, and this one sleeps. Set sampler.sleep=false, and give it a GPU with sampler.gpu.")
    pauses = {"train.checkpoint_every": settings.train.checkpoint_every, "guard.window": settings.guard.window}
    for name, every in (pauses | ({"eval.every": settings.eval.every} if settings.eval.enabled else {})).items():
        if every == 1:
            raise UserError(f"train.overlap pauses every {name} steps, and that is 1, so no step would overlap.")


def check_model(settings: Settings, model: Path | None = None, families: Sequence[str] = ()) -> None:
    """Refuse the tiny model the families of `operations`. `model` is a run or a model folder; by default, the start."""
    wanted = CATALOG.families_of(settings.tasksets, families) if families else families_of(settings)
    wanted += [task.split("/")[1] for task in settings.train.tasks]
    if (beyond := of_operations(wanted)) and _is_tiny(settings, model):
        raise UserError(
            f"The tiny model cannot do the family {beyond[0]}: the episodes of the task set operations are too long,"
            " and their words too many. Use --taskset study, or a pretrained model with --preset pretrained."
        )


def _is_tiny(settings: Settings, model: Path | None) -> bool:
    if (model := model or settings.train.start) is None:
        return settings.model.name == "tiny"
    folder = RunFolder(model).start if RunFolder(model).settings.exists() else model
    if not (folder / "config.json").exists():
        return False
    require_train_extra()
    from delta_world.engines.model_outline import read_outline  # Both import torch.
    from delta_world.training.tiny import is_tiny

    return is_tiny(read_outline(folder)[0])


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
