"""A JSON-lines file that one process at a time appends to, and that is never rewritten."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from delta_world.core.errors import UserError

_START = b'{"format":'


@contextmanager
def holding_log(path: Path) -> Iterator[None]:
    """Create and lock a log, and mend a last line that a killed writer left. The lock dies with its process."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        log = path.open("a+b")
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror}.") from None
    with log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{path} is in use by another command. Wait for it to end, or name another file.") from None
        _mend(log)
        yield


def _mend(log: BinaryIO) -> None:
    """A last line that is not of our writing stays as it is, for the log's reader to reject."""
    log.seek(0)
    last = log.read().rpartition(b"\n")[2]
    if not last or not _START.startswith(last[: len(_START)]):
        return
    try:
        json.loads(last)
        log.write(b"\n")
    except ValueError:
        log.truncate(log.tell() - len(last))
    log.flush()
