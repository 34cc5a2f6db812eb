"""A run's files of rollouts, as keys under which what was made of them can be remembered."""

import zlib
from dataclasses import dataclass
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import read_rollouts
from delta_world.core.rollout import Rollout
from delta_world.monitoring.guard import mark_corrupted


@dataclass(frozen=True)
class Stored:
    """A file as it is now. A resumed run writes a step's file again, and that is another `Stored`."""

    path: Path
    identity: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> "Stored | None":
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        return cls(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


def rollouts_in(file: Stored) -> list[tuple[int, Rollout]] | None:
    """Each after the number of its group. `None` if the file is damaged, which must cost no more than its rollouts."""
    try:
        rollouts = list(read_rollouts(file.path))
    except (UserError, OSError, EOFError, zlib.error):
        return None
    mark_corrupted([[rollout for _, rollout in rollouts]])  # An earlier release did not.
    return rollouts
