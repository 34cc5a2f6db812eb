"""How records are stored: as JSON, each with the version of its format."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from delta_world.core.errors import Refusal
from delta_world.core.files import atomic_file, write_text
from delta_world.core.rollout import Ending, Role, Rollout

FORMAT = 1

Record = dict[str, Any]


def unstamped(record: Any, source: Path | str) -> Record:
    """A stored record without its version. A version that this release does not know is refused."""
    if not isinstance(record, dict) or "format" not in record:
        raise Refusal(f"{source} was not written by delta-world: it has no `format`.")
    if str(record["format"]) != str(FORMAT):
        raise Refusal(f"{source} has format {record['format']}, and this release reads only format {FORMAT}.")
    return {key: value for key, value in record.items() if key != "format"}


def write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=2, ensure_ascii=False) + "\n")


def read_record(path: Path) -> Record:
    return _decode(path.read_bytes(), path)


def write_log(path: Path, records: Iterable[Record]) -> None:
    write_text(path, "".join(map(_line, records)))


def append_to_log(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as log:
        log.write(_line(record))
        log.flush()
        os.fsync(log.fileno())


def read_log(path: Path) -> list[Record]:
    """A log's records. A last line with no end is a write that was cut short, and does not count."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [_decode(line, f"Line {number} of {path}") for number, line in enumerate(lines, 1) if line.strip()]


def write_rollouts(path: Path, groups: Iterable[Iterable[Rollout]]) -> None:
    """Store rollouts as compressed JSON lines, each with the number of its group."""
    with atomic_file(path) as partial, gzip.open(partial, "wt", encoding="utf-8", compresslevel=1) as lines:
        for number, group in enumerate(groups):
            lines.writelines(_line({"group": number, **vars(rollout)}) for rollout in group)


def read_rollouts(path: Path) -> Iterator[tuple[int, Rollout]]:
    """What `write_rollouts` stored: each rollout after the number of its group."""
    with gzip.open(path) as lines:
        for number, line in enumerate(lines, 1):
            record = _decode(line, f"Line {number} of {path}")
            yield record.pop("group"), rollout_from(record)


def rollout_from(record: Record) -> Rollout:
    """The rollout whose `vars` were stored."""
    typed: Record = {"roles": [Role(role) for role in record["roles"]], "ending": Ending(record["ending"])}
    return Rollout(**record | typed)


def read_rollout_groups(path: Path) -> Iterator[list[Rollout]]:
    """What `write_rollouts` stored, a group at a time."""
    for _, numbered in groupby(read_rollouts(path), key=itemgetter(0)):
        yield [rollout for _, rollout in numbered]


def _line(record: Record) -> str:
    return json.dumps({"format": FORMAT, **record}) + "\n"


def _decode(content: bytes, source: Path | str) -> Record:
    try:
        return unstamped(json.loads(content), source)
    except ValueError:
        raise Refusal(f"{source} is damaged: it is not valid JSON.") from None
