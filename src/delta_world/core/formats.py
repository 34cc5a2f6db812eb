"""How records are stored: as JSON, each with the version of its format, and checked against a shape when read."""

import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError
from delta_world.core.files import atomic_file, write_text
from delta_world.core.rollout import Ending, Role, Rollout

Shape = Any
"""A type; `[shape]` for a list; `{"key": shape}` for an object, where `"key?"` may be absent and `"*"` stands for
every key; a tuple for any one of its members; or a set of the values allowed. A `float` is any finite number, and
an `int` is a count."""

_NAMES = {str: "text", int: "a count", float: "a number", bool: "true or false", list: "a list"}

FORMAT = 1
Record = dict[str, Any]
_CALL = {"function": {"name": str, "arguments": dict}}
_ROLLOUT = {
    **dict.fromkeys(("task", "family", "kind", "reason"), str),
    **dict.fromkeys(("tokens", "roles", "sampler_logprobs", "trainer_logprobs?"), list),
    **dict.fromkeys(("retries?", "cache_hits?", "cache_lookups?"), int),
    "messages": [{"role": str, "content": str, "tool_calls?": [_CALL]}],
    "ending": set(Ending),
    "reward": (float, None),
    "corrupted?": bool,
    **dict.fromkeys(("weights_version?", "calls?", "malformed_calls?", "tool_errors?"), (int, None)),
    "damage?": (bool, None),
    "billed_tokens?": (dict.fromkeys(("input", "output", "cached_input", "cache_write"), int), None),
    "task_digest?": (str, None),
}


@dataclass(frozen=True)
class NotEmpty:
    """A list with something in it, or a count above 0."""

    shape: Shape


def misfit(value: Any, shape: Shape, key: str = "") -> str | None:
    """The first thing about a value that is not as its shape says, in words."""
    if isinstance(shape, NotEmpty):
        return misfit(value, shape.shape, key) or (None if value else f"`{key}` is {value}")
    if isinstance(shape, tuple):
        return None if any(not misfit(value, one) for one in shape) else misfit(value, shape[0], key)
    if isinstance(shape, list) and isinstance(value, list):
        return next(filter(None, (misfit(item, shape[0], f"{key}[{i}]") for i, item in enumerate(value))), None)
    if isinstance(shape, dict) and isinstance(value, dict):
        for marked, inner in shape.items():
            for name in value if marked == "*" else [marked.removesuffix("?")]:
                place = f"{key}.{name}" if key else name
                if name not in value and not marked.endswith("?"):
                    return f"it has no `{place}`"
                if name in value and (fault := misfit(value[name], inner, place)):
                    return fault
        return None
    if isinstance(shape, set):
        return None if value in list(shape) else f"`{key}` is none of {', '.join(sorted(map(str, shape)))}"
    kind = type(shape) if isinstance(shape, list | dict) else shape
    return None if _is_of(value, kind) else f"`{key}` is not {_NAMES.get(kind, 'an object')}"


def _is_of(value: Any, kind: type | None) -> bool:
    if kind is None:
        return value is None
    if kind is int:
        return type(value) is int and 0 <= value < 2**63
    if kind is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    return isinstance(value, kind)


def unstamped(record: Any, source: Path | str) -> Record:
    """A stored record without its version. A version that this release does not know is refused."""
    if not isinstance(record, dict) or "format" not in record:
        raise UserError(f"{source} was not written by delta-world: it has no `format`.")
    if str(record["format"]) != str(FORMAT):
        raise UserError(f"{source} has format {record['format']}, and this release reads only format {FORMAT}.")
    return {key: value for key, value in record.items() if key != "format"}


def write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=2, ensure_ascii=False) + "\n")


def read_record(path: Path, shape: Shape = dict) -> Record:
    """One that lacks the `shape` that its reader needs is refused."""
    return _decode(path.read_bytes(), path, shape)


def write_log(path: Path, records: Iterable[Record]) -> None:
    write_text(path, "".join(map(_line, records)))


def append_to_log(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as log:
        log.write(_line(record))
        log.flush()
        os.fsync(log.fileno())


def read_log(path: Path, shape: Shape = dict) -> list[Record]:
    """A log's records. A last line with no end is a write that was cut short, and does not count."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [_decode(line, f"Line {number} of {path}", shape) for number, line in enumerate(lines, 1) if line.strip()]


def write_rollouts(path: Path, groups: Iterable[Iterable[Rollout]]) -> None:
    """Store rollouts as compressed JSON lines, each with the number of its group."""
    with atomic_file(path) as partial, gzip.open(partial, "wt", encoding="utf-8", compresslevel=1) as lines:
        for number, group in enumerate(groups):
            lines.writelines(_line({"group": number, **vars(rollout)}) for rollout in group)


def read_rollouts(path: Path) -> Iterator[tuple[int, Rollout]]:
    """What `write_rollouts` stored: each rollout after the number of its group. It never stores an empty file."""
    is_empty = True
    try:
        with gzip.open(path) as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    is_empty, source = False, f"Line {number} of {path}"
                    record = _decode(line, source, {"group": int})
                    yield record["group"], rollout_from(record, source)
    except (FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UserError(f"{path} is missing or damaged.") from None
    if is_empty:
        raise UserError(f"{path} is damaged: it is empty, and should hold rollouts.")


def rollout_from(record: Record, source: str = "A stored rollout") -> Rollout:
    """The rollout whose `vars` were stored."""
    if fault := misfit(record, _ROLLOUT) or _per_token_fault(record):
        raise UserError(f"{source} is damaged: {fault}.")
    if record["task"].split("/")[1:-1] != [record["family"]]:
        raise UserError(f"{source} is damaged: its `task` is not an id of its `family`.")
    known = {field.name: record[field.name] for field in fields(Rollout) if field.name in record}
    typed: Record = {"roles": [Role(role) for role in record["roles"]], "ending": Ending(record["ending"])}
    return Rollout(**known | typed)


def _per_token_fault(record: Record) -> str | None:
    """A log-probability need not be finite: that is how a corrupted rollout may look."""
    tokens, roles = record["tokens"], record["roles"]
    logprobs = [record["sampler_logprobs"], record.get("trainer_logprobs") or record["sampler_logprobs"]]
    if any(len(values) != len(tokens) for values in (roles, *logprobs)):
        return "its lists for each token differ in length"
    if {*map(type, tokens + roles)} - {int} or any({*map(type, values)} - {int, float} for values in logprobs):
        return "a list for each token holds what is not a number"
    if not set(roles) <= set(Role) or not 0 <= min(tokens, default=0) <= max(tokens, default=0) < 2**32:
        return "it has a token or a role that does not exist"
    return None


def read_rollout_groups(path: Path) -> Iterator[list[Rollout]]:
    """What `write_rollouts` stored, a group at a time."""
    for _, numbered in groupby(read_rollouts(path), key=itemgetter(0)):
        yield [rollout for _, rollout in numbered]


def _line(record: Record) -> str:
    return json.dumps({"format": FORMAT, **record}) + "\n"


def _decode(content: bytes, source: Path | str, shape: Shape) -> Record:
    try:
        record = unstamped(json.loads(content), source)
    except (ValueError, RecursionError):
        raise UserError(f"{source} is damaged: it is {'not valid JSON' if content.strip() else 'empty'}.") from None
    if fault := misfit(record, shape):
        raise UserError(f"{source} is damaged: {fault}.")
    return record
