"""Which rollouts of a file the page holds, compressed, so that the page stays small however large the run is."""

import base64
import gzip
import json
import random
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cache

from delta_world.core.formats import Record
from delta_world.core.rollout import Role, Rollout
from delta_world.monitoring.divergence import largest_gap, rollout_differences
from delta_world.report.stored import Stored, rollouts_in
from delta_world.report.token_text import TokenText
from delta_world.report.transcripts import clipped, transcript


@dataclass(frozen=True)
class Pack:
    total: int
    held: int
    rows: str
    """What the list shows of each rollout held. This and `transcripts` are JSON lines, in gzip, in base 64."""
    transcripts: str
    """In the same order. The page unpacks them only when one is opened."""


@cache
def pack(file: Stored, named: frozenset[int], text: TokenText | None, sample: int, whole: int) -> Pack | None:
    """`None` for a damaged file. The sizes are in compressed bytes.

    Corrupted rollouts and the `named` lines are always held, clipped once the pack is larger than `whole`.
    The others are held while it is smaller than `sample`.
    """
    stored = rollouts_in(file)
    if stored is None:
        return None
    rollouts = dict(enumerate((rollout for _, rollout in stored), 1))
    needed = [line for line, rollout in rollouts.items() if rollout.corrupted or line in named]
    held, transcripts = list(needed), _Compressed()
    for line in needed:
        full = transcript(rollouts[line], text)
        transcripts.add(full if transcripts.is_under(whole) else clipped(full))
    for line in _evenly({line: rollouts[line] for line in sorted(rollouts.keys() - needed)}, file.path.name):
        if not transcripts.is_under(sample):
            break
        held.append(line)
        transcripts.add(transcript(rollouts[line], text))
    rows = b"".join(_line({"line": line, "named": line in named, **_row(rollouts[line])}) for line in held)
    return Pack(len(rollouts), len(held), _base64(gzip.compress(rows, mtime=0)), _base64(transcripts.finish()))


def _outcome(rollout: Rollout) -> str:
    if rollout.kept:
        return "passed" if rollout.reward == 1 else "failed"
    return "corrupted" if rollout.corrupted else "environment error"


def _evenly(rollouts: dict[int, Rollout], seed: str) -> list[int]:
    """The lines, with one of each kind and outcome before a second of any, so that a filter finds what there is."""
    seen: Counter[tuple[str, str, str]] = Counter()
    rounds = {}
    for line in random.Random(seed).sample(list(rollouts), len(rollouts)):
        sort = rollouts[line].family, rollouts[line].kind, _outcome(rollouts[line])
        rounds[line] = seen[sort]
        seen[sort] += 1
    return sorted(rounds, key=rounds.__getitem__)


def _row(rollout: Rollout) -> Record:
    d = rollout_differences(rollout)
    return {
        "task": rollout.task,
        "family": rollout.family,
        "kind": rollout.kind,
        "outcome": _outcome(rollout),
        "ending": rollout.ending.value,
        "generated": rollout.roles.count(Role.ACTION),
        "gap": float(f"{largest_gap(d):.3g}") if d.size else None,
    }


class _Compressed:
    """A gzip stream that knows its size."""

    def __init__(self) -> None:
        self._compressor = zlib.compressobj(wbits=31)
        self._content = bytearray()
        self._unflushed = 0

    def add(self, record: Record) -> None:
        line = _line(record)
        self._content += self._compressor.compress(line)
        self._unflushed += len(line)

    def is_under(self, size: int) -> bool:
        if self._unflushed and len(self._content) + self._unflushed >= size:  # A flush costs bytes, so only in doubt.
            self._content += self._compressor.flush(zlib.Z_SYNC_FLUSH)
            self._unflushed = 0
        return len(self._content) < size

    def finish(self) -> bytes:
        return bytes(self._content + self._compressor.flush())


def _line(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
