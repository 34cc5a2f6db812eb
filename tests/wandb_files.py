"""Read back what the W&B client wrote offline."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST_PART = 1, 4


@dataclass
class Attempt:
    folder: Path
    records: list[Record]

    def of_kind(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    @property
    def rows(self):
        """A table's fields have keys such as `findings.path`."""
        return [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in history.item}
            for history in self.of_kind("history")
        ]

    def table(self, row, name):
        table = json.loads((self.folder / "files" / row[f"{name}.path"]).read_text())
        return [dict(zip(table["columns"], values, strict=True)) for values in table["data"]]


def read_attempts(run_folder):
    """One for each process that logged, in order."""
    files = sorted(run_folder.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns)
    return [Attempt(file.parent, list(_records(file.read_bytes()))) for file in files]


def _records(log):
    """The file is in LevelDB's log format: records are cut into parts that never cross the edge of a block."""
    at, message = _HEADER, b""
    while at + _HEADER <= len(log):
        if (left := -at % _BLOCK) < _HEADER:
            at += left
        _, size, part = struct.unpack_from("<IHB", log, at)
        message += log[at + _HEADER : at + _HEADER + size]
        at += _HEADER + size
        if part in (_WHOLE, _LAST_PART):
            yield Record.FromString(message)
            message = b""
