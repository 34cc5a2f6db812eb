"""Writes that a crash cannot leave half done: a reader sees the whole result or none of it."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARTIAL = ".partial"


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to. It becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_beside(path)
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file's text in one step."""
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder to fill. It becomes `path` if the block ends without an error.

    A crash while an earlier `path` is being replaced can leave neither, but never a mix.
    All that is in it gets the permissions that the umask gives, whatever its writer chose.
    """
    partial, had_parent = _partial_beside(path), path.parent.exists()
    partial.mkdir(parents=True)
    folder_mode = stat.S_IMODE(partial.stat().st_mode)
    try:
        yield partial
        for entry in [*partial.rglob("*"), partial]:
            _set_mode(entry, folder_mode if entry.is_dir() else folder_mode & 0o666)
            _sync(entry)
        remove_folder(path)
        partial.rename(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        if not had_parent:
            with suppress(OSError):  # It stays unless it is empty.
                path.parent.rmdir()


def remove_folder(path: Path) -> None:
    """Delete a folder, if it is there, without it ever being seen half empty."""
    if path.exists():
        shutil.rmtree(path.rename(_partial_beside(path)))


def is_partial(path: Path) -> bool:
    """Whether this is the temporary of a write that has not finished."""
    return path.name.startswith(".") and path.name.endswith(_PARTIAL)


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left anywhere under a folder. No one may be writing there."""
    for partial in sorted(folder.rglob(f".*{_PARTIAL}"), reverse=True):
        if partial.is_dir():
            shutil.rmtree(partial)
        else:
            partial.unlink()


def _partial_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")


def _set_mode(path: Path, mode: int) -> None:
    """safetensors writes for the owner alone, and a copy takes the mode of its source."""
    if not path.is_symlink():
        with suppress(OSError):  # Some volumes have no modes, and a worker may write as another user.
            path.chmod(mode)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def expand_home(path: Path | str) -> Path:
    """Expand a leading `~`. As in a shell, one that names no user stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (`Path.expanduser` raises on those)
