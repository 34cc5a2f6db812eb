"""A sandbox's files: list them, link them, and notice when the disk under them has failed."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from delta_world.core.errors import InfrastructureError
from delta_world.core.files import expand_home
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.jars import user_cache

Listing = dict[str, tuple[int, int] | None]
"""By relative path, parents first: a file's size and modification time, or `None` for a folder."""


def cache_folder(settings: WorkspaceSettings) -> Path:
    return expand_home(settings.cache_dir or user_cache() / "workspace").resolve()


def list_files(folder: Path) -> Listing:
    listing: Listing = {}

    def visit(prefix: str) -> None:
        # The tasks of a failed write may still be removing what they wrote.
        with suppress(FileNotFoundError), os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                if entry.is_dir():
                    listing[prefix + entry.name] = None
                    folders.append(f"{prefix}{entry.name}/")
                else:
                    with suppress(FileNotFoundError):
                        listing[prefix + entry.name] = _signature(entry.stat())

    folders = [""]
    while folders:
        visit(folders.pop())
    return listing


def link_files(source: Path, listing: Listing, target: Path) -> None:
    """Delta never changes a data or commit file, so links will do. Its `_last_*` files are rewritten in place."""
    target.mkdir(exist_ok=True)
    for name, signature in listing.items():
        if signature is None:
            (target / name).mkdir()
        else:
            rewritten = name.rpartition("/")[2].startswith("_last_")
            (shutil.copy2 if rewritten else os.link)(f"{source}/{name}", f"{target}/{name}")


def check_unchanged(folder: Path, listing: Listing) -> None:
    """To Spark, a lost commit is only a shorter history, and a lost data file is one that was vacuumed."""
    try:
        for name, signature in listing.items():
            if signature is not None and _signature((folder / name).stat()) != signature:
                raise InfrastructureError(f"Something other than Spark changed {folder}/{name}.")
    except OSError as error:
        raise InfrastructureError(f"A table's file is lost: {error.filename}: {error.strerror}.") from None


def check_writable(folder: Path) -> None:
    """Spark ignores the failure of some writes, such as the move of a renamed table, and misreports others."""
    try:
        with tempfile.TemporaryFile(buffering=0, dir=folder) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        raise InfrastructureError(f"The workspace cannot write to {folder}: {error.strerror}.") from None


def _signature(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
