"""A table's Parquet files, with their statistics and deletion vectors."""

import base64
import json
import os
import struct
import uuid
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from delta_world.workspace.column_types import delta_type
from delta_world.workspace.fixture import Column, Row, table_id

Action = dict[str, Any]

_UNRANGED = (pa.bool_(), pa.binary())
_BASE_85 = (
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)
"""Python's alphabet, and Z85, which is Delta's."""
_MOST_DELETED = 4096
"""Of one file's rows. A roaring bitmap with more has another layout."""


def vector_file(vector: Action) -> str | None:
    """The path of a deletion vector's file, unless it stands in the log."""
    text = vector["pathOrInlineDv"]
    if vector["storageType"] != "u":
        return text if vector["storageType"] == "p" else None
    name = uuid.UUID(bytes=base64.b85decode(text[-20:].encode().translate(bytes.maketrans(*_BASE_85[::-1]))))
    return f"{text[:-20] or '.'}/deletion_vector_{name}.bin"


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True)
class DataFile:
    action: Action
    """The log's `add`."""
    rows: Sequence[Row] = ()
    deleted: frozenset[int] = frozenset()
    """The positions in `rows` that its deletion vector marks."""

    def without(self, positions: frozenset[int], batch: "Batch") -> "DataFile":
        """With a deletion vector, in a file of its own: VACUUM fails on one that stands in the log."""
        deleted = sorted(self.deleted | positions)
        if len(deleted) > _MOST_DELETED or deleted[-1] >= 2**16:
            raise ValueError(f"A fixture's deletion vector can mark {_MOST_DELETED} of a file's first 65,536 rows.")
        # Delta's magic number, and an array of one roaring bitmap with one container.
        bitmap = struct.pack(f"<iqiiiHHi{len(deleted)}H", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
        name = uuid.UUID(table_id(f"{batch.seed} {self.action['path']}"))
        path = batch.folder / f"deletion_vector_{name}.bin"
        path.write_bytes(struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
        os.utime(path, (batch.time_ms / 1000,) * 2)
        text = base64.b85encode(name.bytes).translate(bytes.maketrans(*_BASE_85)).decode()
        place = {"storageType": "u", "pathOrInlineDv": text, "offset": 1}
        vector = place | {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
        stats = to_json(json.loads(self.action["stats"]) | {"tightBounds": False})
        action = self.action | {"deletionVector": vector, "stats": stats, "dataChange": True}
        return replace(self, action=action, deleted=frozenset(deleted))


@dataclass(frozen=True)
class Batch:
    """Writes the files of one commit."""

    folder: Path
    seed: str
    time_ms: int
    columns: Sequence[Column]
    partitioned_by: Sequence[str]
    properties: Mapping[str, str]

    def partition_of(self, row: Row) -> tuple[str | None, ...]:
        names = [column.name for column in self.columns]
        values = (row[names.index(name)] for name in self.partitioned_by)
        return tuple(None if value is None else str(value) for value in values)

    def write(self, rows: Sequence[Row], count: int) -> list[DataFile]:
        return [
            DataFile(action | {"modificationTime": self.time_ms, "dataChange": True, "stats": self._stats(data)}, own)
            for action, own, data in self._write("", "part", self.columns, rows, count)
        ]

    def write_arrow(self, data: pa.Table) -> list[DataFile]:
        """One file, whose only statistic is its count of rows."""
        name, types = f"part-00000-{table_id(self.seed)}-c000.snappy.parquet", _arrow(self.columns, []).schema
        pq.write_table(data.cast(types, safe=False), self.folder / name, store_schema=False)
        os.utime(self.folder / name, (self.time_ms / 1000,) * 2)
        action = {"path": name, "partitionValues": {}, "size": (self.folder / name).stat().st_size, "dataChange": True}
        return [DataFile(action | {"modificationTime": self.time_ms, "stats": to_json({"numRecords": len(data)})})]

    def write_changes(self, rows: Sequence[Row]) -> list[Action]:
        """The change feed's files. Each row ends with its `_change_type`."""
        columns = [*self.columns, Column("_change_type", "STRING")]
        return [
            action | {"dataChange": False} for action, _, _ in self._write("_change_data/", "cdc", columns, rows, 1)
        ]

    def _write(
        self, prefix: str, stem: str, columns: Sequence[Column], rows: Sequence[Row], count: int
    ) -> list[tuple[Action, Sequence[Row], pa.Table]]:
        partitions = defaultdict(list)
        for row in rows:
            partitions[self.partition_of(row) if self.partitioned_by else ()].append(row)
        written: list[tuple[Action, Sequence[Row], pa.Table]] = []
        for partition, own in partitions.items():
            values, pieces = dict(zip(self.partitioned_by, partition, strict=True)), min(count, len(own))
            place = prefix + "".join(f"{key}={value or '__HIVE_DEFAULT_PARTITION__'}/" for key, value in values.items())
            (self.folder / place).mkdir(parents=True, exist_ok=True)
            for piece in range(pieces):
                part, index = own[piece * len(own) // pieces : (piece + 1) * len(own) // pieces], len(written)
                name = f"{place}{stem}-{index:05d}-{table_id(f'{self.seed} {index}')}-c000.snappy.parquet"
                data, path = _arrow(columns, part).drop_columns(list(values)), self.folder / name
                pq.write_table(data, path, store_schema=False)
                os.utime(path, (self.time_ms / 1000,) * 2)  # VACUUM goes by it.
                action = {"path": quote(name, safe="/="), "partitionValues": values, "size": path.stat().st_size}
                written.append((action, part, data))
        return written

    def _stats(self, data: pa.Table) -> str:
        names = self._indexed(data.schema)
        ranges = {name: pc.min_max(data[name]).as_py() for name in names if data[name].type not in _UNRANGED}
        low, high = (
            {n: _bound(own[end]) for n, own in ranges.items() if own[end] is not None} for end in ("min", "max")
        )
        nulls = {name: data[name].null_count for name in names}
        return to_json({"numRecords": len(data), "minValues": low, "maxValues": high, "nullCount": nulls})

    def _indexed(self, schema: pa.Schema) -> list[str]:
        """The columns that get statistics. Delta counts a struct's fields one by one, and we give them none."""
        if named := self.properties.get("delta.dataSkippingStatsColumns"):
            return [name.strip() for name in named.split(",")]
        leaves = [leaf for field in schema for leaf in field.flatten()]
        count = int(self.properties.get("delta.dataSkippingNumIndexedCols", 32))
        first = leaves if count < 0 else leaves[:count]
        return [leaf.name for leaf in first if leaf.name in schema.names and not pa.types.is_nested(leaf.type)]


def _arrow(columns: Sequence[Column], rows: Sequence[Row]) -> pa.Table:
    fields = [{"name": column.name, "type": delta_type(column.type)} for column in columns]
    schema = to_arrow_schema(StructType.fromJson({"fields": fields}))
    return pa.table([[row[index] for row in rows] for index in range(len(columns))], schema=schema)


def _bound(value: Any) -> Any:
    match value:
        case datetime():
            return value.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"
        case date():
            return value.isoformat()
        case Decimal():
            return float(value)
    return value
