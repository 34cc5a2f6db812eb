"""JSON lines from a file of any size, however it was compressed or saved."""

import bz2
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError

_LONGEST_LINE = 64 << 20
"""In characters: a rollout of about a million tokens. It keeps a file with no line breaks out of memory."""


def _open_zstd(file: io.BufferedReader) -> io.BufferedReader:
    # The `zstandard` package would end quietly where a file is cut off.
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))


_OPENERS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"\x50\x2a\x4d\x18": _open_zstd,  # `pzstd` starts with a frame of its own.
}


def json_lines(path: Path, errors: str = "strict", place: str = "Line {number} of {path}") -> Iterator[tuple[int, Any]]:
    """Each line's number, as an editor shows it, and its value. Blank lines are passed over.

    `errors` is as for `open`. Whatever cannot be read is refused by its `place`.
    """
    number, name = 1, partial(place.format, path=path)
    try:
        with path.open("rb") as file, _text(file, path, errors) as text:
            for number in count(1):
                if not (line := text.readline(_LONGEST_LINE)):
                    return
                if len(line) == _LONGEST_LINE:
                    raise UserError(f"{name(number=number)}: too long to be one rollout. There must be one a line.")
                # Files that were joined keep their byte-order marks.
                if content := line.lstrip("\ufeff").strip():
                    yield number, _parse(content, name(number=number), ended=line.endswith("\n"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not {error.encoding.upper()} text. Save it as UTF-8.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        raise UserError(f"{name(number=number)}: the compressed data is damaged or cut off ({error}).") from None


def _text(file: io.BufferedReader, path: Path, errors: str) -> io.TextIOWrapper:
    start = file.peek(8)
    if start.startswith(b"PK\x03\x04"):
        raise UserError(f"{path} is a zip archive. Unpack it, and name what is in it.")
    content = next((opener(file) for magic, opener in _OPENERS.items() if start.startswith(magic)), file)
    return io.TextIOWrapper(content, json.detect_encoding(content.peek(4)[:4]), errors=errors)


def _parse(line: str, place: str, *, ended: bool) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        fault = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        hint = "There must be one JSON object a line." if ended else "The file ends there: was it cut off?"
        raise UserError(f"{place}: not valid JSON ({str(fault).replace(' at at ', ' at ')}). {hint}") from None
