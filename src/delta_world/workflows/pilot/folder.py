"""A pilot's folder. Only its SFT checkpoints tie it to settings: an evaluation knows when it is out of date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delta_world.core.environment import STUDY
from delta_world.core.errors import UserError
from delta_world.core.files import remove_folder
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.resume import changes_between, check_empty_or_ours, describe_changes, locked
from delta_world.core.settings import Settings
from delta_world.core.sft_recipe import sft_recipe
from delta_world.evaluation.digests import digest

WARM_START = "warm-start-"

_STATE = "pilot.json"


def recipe_of(settings: Settings) -> Record:
    """The SFT recipe without its number of episodes, which a pilot varies."""
    recipe = sft_recipe(settings.model_dump(mode="json"))
    del recipe["warm_start.per_family"]
    return recipe


def default_folder(model: str | None, recipe: Record, settings: Settings) -> Path:
    """The same command finds the same folder, and one for another model or recipe does not."""
    # Folders on users' disks are named by every `optimizer` setting and no `agent` one, so the name stays that way.
    named_by = {name: value for name, value in recipe.items() if not name.startswith("agent.")}
    named_by |= {f"optimizer.{name}": value for name, value in settings.optimizer}
    if settings.tasksets == (STUDY,):
        del named_by["tasksets"]
    if not settings.model.lora_rank:
        del named_by["model.lora_rank"]
    return Path("runs") / f"pilot-{digest([model, named_by])[:8]}"


@contextmanager
def claim_pilot(path: Path, recipe: Record | None) -> Iterator[None]:
    """Lock a new folder, or one whose SFT checkpoints have this recipe. With no `recipe`, none is made or used."""
    state = path / _STATE
    check_empty_or_ours(path, _STATE, "pilot")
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
