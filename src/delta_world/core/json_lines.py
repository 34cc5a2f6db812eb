"""JSON-lines files: reading a user's, and holding one of ours to append to."""

import bz2
import fcntl
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from delta_world.core.errors import UserError

_LONGEST_LINE = 64 << 20
"""In characters: a rollout of about a million tokens. It keeps a file with no line breaks out of memory."""

_START = b'{"format":'


def _open_zstd(path: Path, _mode: str) -> Any:
    import pyarrow  # The `zstandard` package would end quietly where a file is cut off.

    return pyarrow.input_stream(path.open("rb"), "zstd")


_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}


def json_lines(path: Path, errors: str = "strict", place: str = "Line {number} of {path}") -> Iterator[tuple[int, Any]]:
    """Each line's number, as an editor shows it, and its value. Blank lines are passed over.

    `errors` is as for `open`. Whatever cannot be read is refused by its `place`.
    """
    number, name = 1, partial(place.format, path=path)
    try:
        with io.TextIOWrapper(_OPENERS.get(path.suffix, open)(path, "rb"), "utf-8", errors) as text:
            while line := text.readline(_LONGEST_LINE):
                if number == 1 and ("\0" in line or "\ufffd" in line.partition("{")[0]):
                    raise UnicodeError
                if len(line) == _LONGEST_LINE:
                    raise UserError(f"{name(number=number)}: too long to be one rollout. There must be one a line.")
                # Any line may have a byte-order mark, since files that were joined keep theirs.
                if content := line.lstrip("\ufeff").strip():
                    yield number, _parse(content, name(number=number), ended=line.endswith("\n"))
                number += 1
    except UnicodeError:
        advice = f"Save it as UTF-8. If it is compressed, unpack it or give it its suffix: {', '.join(_OPENERS)}."
        raise UserError(f"{path} is not UTF-8 text. {advice}") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        raise UserError(f"{name(number=number)}: the {path.suffix} data is damaged or cut off ({error}).") from None


def _parse(line: str, place: str, *, ended: bool) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        fault = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        hint = "There must be one JSON object a line." if ended else "The file ends there: was it cut off?"
        raise UserError(f"{place}: not valid JSON ({str(fault).replace(' at at ', ' at ')}). {hint}") from None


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
