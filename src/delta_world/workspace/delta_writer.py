"""Write a fixture's table straight to disk, as the Parquet files and Delta log that Spark would have left.

Spark takes a second or two a commit and names its files at random. This takes milliseconds, and gives the same
files on every machine. The tests compare its history with one that Spark wrote.
"""

import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyspark

from delta_world.workspace.fixture import Commit, Row, Table

Action = dict[str, Any]

_TYPES = {
    "INT": ("integer", pa.int32()),
    "BIGINT": ("long", pa.int64()),
    "DOUBLE": ("double", pa.float64()),
    "STRING": ("string", pa.string()),
    "BOOLEAN": ("boolean", pa.bool_()),
}
_PLAIN_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 2}
_CLUSTERED_PROTOCOL = {
    "minReaderVersion": 1,
    "minWriterVersion": 7,
    "writerFeatures": ["domainMetadata", "clustering", "invariants", "appendOnly"],
}
_MS_BETWEEN_COMMITS = 600_000

Files = list[dict[str, Any]]


def table_id(name: str) -> str:
    """The id that a fixture's table starts with. Any table that Spark creates gets a random one."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def write_table(table: Table, folder: Path) -> None:
    writer = _Writer(table, folder)
    before: tuple[Row, ...] = ()
    for commit in table.commits:
        appends = commit.operation in ("create", "append")
        rows = commit.rows[len(before) :] if appends else commit.rows
        added = writer.write_files(writer.arrow(rows), 1 if table.clustered_by else commit.files)
        removed = [] if appends else list(writer.live)
        kept = (Counter(before) & Counter(rows)).total() if removed else 0
        change = Change(added, removed, len(before), len(rows), kept)
        writer.commit(describe_commit(commit, change, table.clustered_by), added, removed)
        before = commit.rows
    if table.clustered_by:
        added = writer.write_files(writer.arrow(before).sort_by(table.clustered_by), table.commits[0].files)
        tags = {"ZCUBE_ID": table_id(f"{table.name} cube"), "ZCUBE_ZORDER_BY": _json([table.clustered_by])}
        added = [file | {"dataChange": False, "tags": tags, "clusteringProvider": "liquid"} for file in added]
        removed = list(writer.live)
        writer.commit(describe_optimize(added, removed, table.clustered_by), added, removed)


class _Writer:
    def __init__(self, table: Table, folder: Path) -> None:
        self.live: list[Action] = []
        self._table = table
        self._folder = folder
        self._version = 0
        # Recent, because Delta refuses to travel to a version older than its retention period.
        self._created_ms = int(time.time()) * 1000 - (table.version + 1) * _MS_BETWEEN_COMMITS
        (folder / "_delta_log").mkdir(parents=True)

    @property
    def _now_ms(self) -> int:
        return self._created_ms + self._version * _MS_BETWEEN_COMMITS

    def arrow(self, rows: Sequence[Row]) -> pa.Table:
        columns = self._table.columns
        arrays = [pa.array([row[i] for row in rows], _TYPES[column.type][1]) for i, column in enumerate(columns)]
        return pa.table(arrays, names=[column.name for column in columns])

    def write_files(self, data: pa.Table, count: int) -> list[Action]:
        count = min(count, len(data))
        files = []
        for index in range(count):
            start, end = index * len(data) // count, (index + 1) * len(data) // count
            name = f"part-{index:05d}-{table_id(f'{self._table.name} {self._version} {index}')}-c000.snappy.parquet"
            part, path = data.slice(start, end - start), self._folder / name
            pq.write_table(part, path, store_schema=False)
            file = {"path": name, "partitionValues": {}, "size": path.stat().st_size, "modificationTime": self._now_ms}
            files.append(file | {"dataChange": True, "stats": _json(_statistics(part))})
        return files

    def commit(self, info: Action, added: list[Action], removed: list[Action]) -> None:
        info = {"timestamp": self._now_ms, **info, "engineInfo": f"Apache-Spark/{pyspark.__version__} Delta-Lake/4.4.1"}
        actions = [{"commitInfo": info | ({"readVersion": self._version - 1} if self._version else {})}]
        if self._version == 0:
            actions += [{"metaData": self._metadata()}, {"protocol": self._protocol()}]
            actions += [{"domainMetadata": domain} for domain in self._domains()]
        actions += [{"add": file} for file in added]
        removal = {"deletionTimestamp": self._now_ms, "dataChange": info["operation"] != "OPTIMIZE"}
        removal |= {"extendedFileMetadata": True}
        actions += [{"remove": {key: f[key] for key in ("path", "partitionValues", "size")} | removal} for f in removed]
        self.live = [file for file in self.live if file not in removed] + added
        self._write_log("json", actions)
        self._write_log("crc", [self._checksum()])
        self._version += 1

    def _write_log(self, suffix: str, lines: list[Action]) -> None:
        path = self._folder / "_delta_log" / f"{self._version:020d}.{suffix}"
        path.write_text("".join(_json(line) + "\n" for line in lines))
        # A commit's time is its file's modification time.
        os.utime(path, (self._now_ms / 1000,) * 2)

    def _checksum(self) -> Action:
        """The version's summary, which spares Spark a replay of the log to learn the schema."""
        return {
            "tableSizeBytes": sum(file["size"] for file in self.live),
            "numFiles": len(self.live),
            "numMetadata": 1,
            "numProtocol": 1,
            "setTransactions": [],
            "domainMetadata": self._domains(),
            "metadata": self._metadata(),
            "protocol": self._protocol(),
            "allFiles": [file | {"dataChange": False} for file in self.live],
        }

    def _metadata(self) -> Action:
        fields = [
            {"name": column.name, "type": _TYPES[column.type][0], "nullable": True, "metadata": {}}
            for column in self._table.columns
        ]
        return {
            "id": table_id(self._table.name),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": _json({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": {},
            "createdTime": self._created_ms,
        }

    def _protocol(self) -> Action:
        return _CLUSTERED_PROTOCOL if self._table.clustered_by else _PLAIN_PROTOCOL

    def _domains(self) -> list[Action]:
        if not self._table.clustered_by:
            return []
        configuration = {"clusteringColumns": [[self._table.clustered_by]], "domainName": "delta.clustering"}
        return [{"domain": "delta.clustering", "configuration": _json(configuration), "removed": False}]


def _statistics(data: pa.Table) -> Action:
    ranges = {name: pc.min_max(data[name]).as_py() for name in data.column_names if data[name].type != pa.bool_()}
    return {
        "numRecords": len(data),
        "minValues": {name: bounds["min"] for name, bounds in ranges.items() if bounds["min"] is not None},
        "maxValues": {name: bounds["max"] for name, bounds in ranges.items() if bounds["max"] is not None},
        "nullCount": {name: data[name].null_count for name in data.column_names},
    }


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True)
class Change:
    added: Files
    removed: Files
    rows_before: int
    rows_written: int
    rows_kept: int
    """Rows that were rewritten unchanged."""


def describe_commit(commit: Commit, change: Change, clustered_by: str | None) -> dict[str, Any]:
    predicate = {"predicate": json.dumps([f"({commit.predicate})"] if commit.predicate else [])}
    written = {
        "numFiles": len(change.added),
        "numOutputRows": change.rows_written,
        "numOutputBytes": _size(change.added),
    }
    rewritten = _file_counts(change.added, change.removed) | {"numCopiedRows": change.rows_kept}
    lost = change.rows_before - change.rows_kept
    parameters: dict[str, Any]
    match commit.operation:
        case "create":
            operation, metrics = "CREATE TABLE AS SELECT", written
            parameters = {"partitionBy": "[]", "clusterBy": json.dumps([clustered_by] if clustered_by else [])}
            parameters |= {"description": None, "isManaged": "true", "properties": "{}"}
        case "append":
            operation, parameters, metrics = "WRITE", {"mode": "Append", "partitionBy": "[]"}, written
        case "overwrite":
            operation, parameters = "WRITE", {"mode": "Overwrite", "partitionBy": "[]"}
            metrics = written | {"numRemovedFiles": len(change.removed), "numRemovedBytes": _size(change.removed)}
        case "delete":
            operation, parameters, metrics = "DELETE", predicate, rewritten | {"numDeletedRows": lost}
        case "update":
            operation, parameters, metrics = "UPDATE", predicate, rewritten | {"numUpdatedRows": lost}
        case "merge":
            operation, metrics = "MERGE", _merge_counts(change)
            parameters = predicate | {
                "matchedPredicates": '[{"actionType":"update"}]',
                "notMatchedPredicates": '[{"actionType":"insert"}]',
                "notMatchedBySourcePredicates": "[]",
            }
    info = _info(operation, parameters, metrics, "Serializable", commit.operation in ("create", "append"))
    return info | ({"userMetadata": commit.job} if commit.job else {})


def describe_optimize(added: Files, removed: Files, key: str) -> dict[str, Any]:
    parameters = {"clusterBy": json.dumps([key]), "predicate": "[]", "auto": False, "isFull": False, "zOrderBy": "[]"}
    return _info("OPTIMIZE", parameters, _file_counts(added, removed), "SnapshotIsolation", False)


def _merge_counts(change: Change) -> dict[str, int]:
    new, lost = change.rows_written - change.rows_kept, change.rows_before - change.rows_kept
    updated = min(new, lost)
    return {
        "numSourceRows": max(new, lost),
        "numOutputRows": change.rows_written,
        "numTargetRowsCopied": change.rows_kept,
        "numTargetRowsUpdated": updated,
        "numTargetRowsInserted": new - updated,
        "numTargetRowsDeleted": lost - updated,
        "numTargetFilesAdded": len(change.added),
        "numTargetFilesRemoved": len(change.removed),
    }


def _info(operation: str, parameters: Any, metrics: dict[str, int], isolation: str, blind: bool) -> dict[str, Any]:
    return {
        "operation": operation,
        "operationParameters": parameters,
        "isolationLevel": isolation,
        "isBlindAppend": blind,
        "operationMetrics": {name: str(value) for name, value in metrics.items()},
    }


def _file_counts(added: Files, removed: Files) -> dict[str, int]:
    counts = {"numRemovedFiles": len(removed), "numRemovedBytes": _size(removed)}
    return counts | {"numAddedFiles": len(added), "numAddedBytes": _size(added)}


def _size(files: Files) -> int:
    return sum(file["size"] for file in files)
