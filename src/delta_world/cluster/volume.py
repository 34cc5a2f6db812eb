"""Runs that share a volume take turns: one pod for a run's folder, and one run to make each SFT checkpoint."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from delta_world.core.errors import UserError
from delta_world.core.files import remove_folder
from delta_world.core.formats import Record, read_record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.sft_recipe import sft_recipe


class NotYet(Exception):
    """Another pod is ahead of this one."""


@contextmanager
def take_turn(out: Path, settings: Settings) -> Iterator[Path | None]:
    """Hold the right to run in `out`. Gives its `train.start`, or `None` if it is to make the SFT checkpoint."""
    with ExitStack() as locks:
        folder, recipe = RunFolder(out), _recipe_digest(settings.model_dump(mode="json"))
        locks.enter_context(_lock(out.parent, out.name, f"An earlier pod of {out.name} is still ending."))
        stored = read_record(folder.settings)["train"]["start"] if folder.settings.exists() else None
        if settings.train.start or stored or folder.start.exists() or folder.by_step("evals"):
            yield settings.train.start or (Path(stored) if stored else None)
            return
        if (maker := _maker(out.parent, recipe)) is None:
            locks.enter_context(_lock(out.parent, f"s0-{recipe}", "Another run is making the same SFT checkpoint."))
            maker = _maker(out.parent, recipe)
        if maker and folder.settings.exists() and _recipe_digest(read_record(folder.settings)) == recipe:
            remove_folder(out)  # It holds only a warm start that was cut off, and that another run has since done.
        yield maker


def _maker(runs: Path, recipe: str) -> Path | None:
    """A run that has made its own SFT checkpoint by this recipe."""
    for folder in map(RunFolder, sorted(runs.glob("*"))):
        with suppress(UserError, OSError):  # Another run's damage is no reason to stop this one.
            stored = read_record(folder.settings)
            if folder.start.is_dir() and not stored["train"]["start"] and _recipe_digest(stored) == recipe:
                return folder.path
    return None


def _recipe_digest(settings: Record) -> str:
    return hashlib.sha256(json.dumps(sft_recipe(settings), sort_keys=True).encode()).hexdigest()[:16]


def _lock(runs: Path, name: str, busy: str) -> AbstractContextManager[object]:
    try:
        return FileLock(runs / ".locks" / name, timeout=0).acquire()
    except Timeout:
        raise NotYet(busy) from None
    except OSError as error:
        raise UserError(f"Cannot write to {runs}: {error.strerror}.") from None
