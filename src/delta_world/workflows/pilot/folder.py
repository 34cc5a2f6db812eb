"""A pilot's folder. An evaluation knows when it is out of date, so only the S0s tie the folder to its settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import remove_folder
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.resume import changes_between, describe_changes, has_content, locked
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.evaluation.digests import digest

WARM_START = "warm-start-"

_STATE = "pilot.json"
_SHAPES_S0 = ("seed", "model.", "optimizer.", "warm_start.", "train.families")


def recipe_of(settings: Settings) -> Record:
    """The settings that an S0 depends on, short of its number of episodes."""
    tree = settings.model_dump(mode="json")
    keys = (key for key in KEYS if key.name.startswith(_SHAPES_S0) and key.name != "warm_start.per_family")
    return {key.name: key.value_in(tree) for key in keys if not key.may_change}


def default_folder(model: str | None, recipe: Record) -> Path:
    """The same command finds the same folder, and one for another model or recipe does not."""
    return Path("runs") / f"pilot-{digest([model, recipe])[:8]}"


@contextmanager
def claim_pilot(path: Path, recipe: Record | None) -> Iterator[None]:
    """Lock a new folder, or one whose S0s were made by this recipe. With no `recipe`, no S0 is to be made or used."""
    state = path / _STATE
    if path.exists() and not state.exists() and (not path.is_dir() or has_content(path)):
        raise UserError(f"{path} is not empty and holds no pilot. Name a new or empty folder.")
    with locked(path):
        stored = read_record(state)["recipe"] if state.exists() else {}
        wanted = recipe or stored
        if clashes := changes_between(stored, wanted):
            if any(path.glob(f"{WARM_START}*/start")) or any(path.glob(f"{WARM_START}*/*/checkpoints/step-*")):
                changes = describe_changes(clashes)
                raise UserError(f"{path} holds warm starts made with other settings: {changes}. Name another folder.")
            for untrained in list(path.glob(f"{WARM_START}*")):
                remove_folder(untrained)
        write_record(state, {"recipe": wanted})
        yield
