"""Read a Delta table from its files, in milliseconds. An agent's queries never do: Spark answers those."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from delta_world.workspace.column_types import Record, Value, frozen, sql_type
from delta_world.workspace.final_state import DataFile, LoggedCommit, TableFacts
from delta_world.workspace.fixture import Column, Row, table_id
from delta_world.workspace.writer import vector_file

_PARTITION_TYPES: dict[str, Callable[[str], Value]] = {
    "string": str,
    "integer": int,
    "long": int,
    "date": date.fromisoformat,
}
_NUMBER = "[0-9]" * 20
_FileKey = tuple[str, str | None, int | None]
"""A data file's path, and where its deletion vector is."""
_DELTAS_OWN = ("delta.columnMapping.", "delta.typeChanges", "delta.identity.highWaterMark")


class DeltaLog:
    """A replay of a table's commits, up to `version` or else to the last. Without the first, from a checkpoint."""

    def __init__(self, folder: Path, version: int | None = None) -> None:
        self.folder = folder
        self._commits: list[LoggedCommit] = []
        self._files: dict[_FileKey, dict[str, Any]] = {}
        self._missing: set[_FileKey] = set()
        """Those of `_files` that are not on the disk, or whose deletion vectors are not."""
        self.outside: str | None = None
        """A file that the log refers to and that is not in the table's folder, if there is one."""
        self.metadata: dict[str, Any] = {}
        self._first_id = ""
        self._protocol: dict[str, Any] = {}
        self._fields: list[dict[str, Any]] = []
        self._clustering: list[list[str]] = []
        self._transactions: dict[str, int] = {}
        for number, actions in _versions(folder / "_delta_log"):
            if version is not None and number > version:
                break
            self._replay(number, actions)
        self._names = {_physical_name(field): field["name"] for field in self._fields}

    @property
    def whole(self) -> bool:
        """Whether the log is there from its first commit on. An agent can have Delta delete the early ones."""
        return bool(self._commits) and self._commits[0].version == 0

    @property
    def clustering(self) -> tuple[str, ...]:
        return tuple(self._names.get(path[0], path[0]) for path in self._clustering)

    def facts(self, name: str) -> TableFacts:
        # Reader version 2 is from before features had names, and stands for column mapping.
        implied = ["columnMapping"] if self._protocol["minReaderVersion"] == 2 else []
        features = {
            f"delta.feature.{own}": "supported" for own in (self._protocol.get("writerFeatures") or []) + implied
        }
        return TableFacts(
            original=self.metadata["id"] == table_id(name),
            columns=tuple((field["name"], sql_type(field["type"])) for field in self._fields),
            commits=tuple(self._commits),
            clustering=self.clustering,
            files=tuple(map(self._data_file, self._files.values())),
            properties=(self.metadata.get("configuration") or {}) | features,
            comment=self.metadata.get("description"),
            definitions=tuple(map(_definition, self._fields)),
            partitioned_by=self._partitioned_by,
            protocol=(self._protocol["minReaderVersion"], self._protocol["minWriterVersion"]),
            transactions=self._transactions,
            first_id=self._first_id,
        )

    def rows(self) -> list[Row] | None:
        """The rows, or `None` where it takes Spark: deletion vectors, rarer types, missing files."""
        paths = [self.folder / unquote(file["path"]) for file in self._files.values()]
        if (
            not self.metadata
            or not all(_reads_plainly(field, field["name"] in self._partitioned_by) for field in self._fields)
            or any(file.get("deletionVector") for file in self._files.values())
            or self._missing
        ):
            return None
        rows: list[Row] = []
        for path, file in zip(paths, self._files.values(), strict=True):
            data, columns = _read(path), []
            for field in self._fields:
                name = _physical_name(field)
                try:
                    if name in data.column_names and name not in file["partitionValues"]:
                        columns.append(_values(data[name]))
                    else:
                        text = file["partitionValues"].get(name)
                        columns.append([_PARTITION_TYPES[field["type"]](text) if text else None] * len(data))
                except (OverflowError, ValueError):  # Such as a date after the year 9999.
                    return None
            rows.extend(zip(*columns, strict=True))
        return rows

    @property
    def _partitioned_by(self) -> tuple[str, ...]:
        return tuple(self.metadata["partitionColumns"])

    def _replay(self, version: int, actions: list[dict[str, Any]]) -> None:
        info: dict[str, Any] = {}
        columns_before, changes_rows, has_files = _identities(self._fields), False, False
        for action in actions:
            info = action.get("commitInfo", info)
            self._protocol = action.get("protocol", self._protocol)
            if "metaData" in action:
                self.metadata = action["metaData"]
                self._first_id = self._first_id or self.metadata["id"]
                self._fields = json.loads(self.metadata["schemaString"])["fields"]
            if transaction := action.get("txn"):
                self._transactions[transaction["appId"]] = transaction["version"]
            if (domain := action.get("domainMetadata")) and domain["domain"] == "delta.clustering":
                self._clustering = [] if domain["removed"] else json.loads(domain["configuration"])["clusteringColumns"]
            if file := action.get("add") or action.get("remove"):
                changes_rows, has_files = changes_rows or bool(file.get("dataChange")), True
                self._note(file, added="add" in action)
        operation, parameters = info.get("operation", ""), info.get("operationParameters", {})
        columns = tuple(field["name"] for field in self._fields)
        # A DataFrame's writer may say `dataChange=false` of any rows, and Delta takes its word.
        changes_rows |= has_files and (operation == "WRITE" or operation.endswith("TABLE AS SELECT"))
        changes_data = changes_rows or _identities(self._fields) != columns_before
        commit = LoggedCommit(version, operation, parameters, columns, changes_data, readable=not self._missing)
        self._commits.append(commit)

    def _note(self, file: dict[str, Any], *, added: bool) -> None:
        vector = file.get("deletionVector") or {}
        key = unquote(file["path"]), vector.get("pathOrInlineDv"), vector.get("offset")
        self._missing.discard(key)
        if not added:
            self._files.pop(key, None)
            return
        self._files[key] = file
        for path in filter(None, (key[0], vector_file(vector) if vector else None)):
            if re.match(r"/|[\w+.-]+:/", path) or ".." in path.split("/"):
                self.outside = path
            if not (self.folder / path).is_file():
                self._missing.add(key)

    def _data_file(self, file: dict[str, Any]) -> DataFile:
        stats = json.loads(file.get("stats") or "{}")
        path = self.folder / unquote(file["path"])
        rows = stats.get("numRecords", pq.read_metadata(path).num_rows if not stats and path.is_file() else 0)
        low, high = (
            {self._names[name]: value for name, value in (stats.get(side) or {}).items() if name in self._names}
            for side in ("minValues", "maxValues")
        )
        return DataFile(rows, low, high)


def _versions(log: Path) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    commits = {int(path.stem): path for path in sorted(log.glob(f"{_NUMBER}.json"))}
    start = -1
    if 0 not in commits:
        parts = sorted(log.glob(f"{_NUMBER}.checkpoint.*"))
        start = next((n for part in parts if (n := int(part.name[:20])) + 1 >= min(commits, default=0)), -1)
        if start < 0:
            return
        yield start, [action for part in parts if int(part.name[:20]) == start for action in _actions(part)]
    yield from ((number, _actions(path)) for number, path in commits.items() if number > start)


def _actions(path: Path) -> list[dict[str, Any]]:
    """Of a commit, or of a part of a checkpoint with its sidecars."""
    if path.suffix == ".json":
        actions = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    else:
        rows = _read(path).to_pylist(maps_as_pydicts="lossy")
        actions = [{kind: action for kind, action in row.items() if action} for row in rows]
    sidecars = [path.parent / "_sidecars" / Path(own["sidecar"]["path"]).name for own in actions if "sidecar" in own]
    return actions + [action for sidecar in sidecars for action in _actions(sidecar)]


def _physical_name(field: dict[str, Any]) -> str:
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))


def _identities(fields: list[dict[str, Any]]) -> list[tuple[str, str, Any]]:
    """A column that is dropped and added again differs only in its physical name."""
    return [(field["name"], _physical_name(field), field["type"]) for field in fields]


def _definition(field: dict[str, Any]) -> Column:
    notes = Record({key: value for key, value in field["metadata"].items() if not key.startswith(_DELTAS_OWN)})
    return Column(field["name"], sql_type(field["type"]), notes.pop("comment", None), field["nullable"], notes)


def _reads_plainly(field: dict[str, Any], partitions: bool) -> bool:
    """Whether Arrow is sure to give a column's values as Spark would."""
    kind = sql_type(field["type"])
    if partitions:
        return isinstance(field["type"], str) and field["type"] in _PARTITION_TYPES
    if "delta.typeChanges" in json.dumps(field):
        return kind in ("INT", "BIGINT") or kind.startswith("DECIMAL")
    return "VARIANT" not in kind and not ("STRUCT" in kind and "delta.columnMapping.id" in field["metadata"])


def _read(path: Path) -> pa.Table:
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read(use_threads=False)


def _values(column: pa.ChunkedArray) -> list[Value]:
    plain = not pa.types.is_nested(column.type) and not pa.types.is_timestamp(column.type)
    return column.to_pylist() if plain else list(map(frozen, column.to_pylist(maps_as_pydicts="lossy")))


def stored_text(folder: Path) -> set[str]:
    """Every string in the Parquet files under a folder, but for the logs' checkpoints."""
    paths = (path for path in folder.rglob("*.parquet") if "_delta_log" not in path.parts and path.is_file())
    chunks = (chunk for path in paths for column in _read(path).columns for chunk in column.chunks)
    return {text for chunk in chunks for text in _strings(chunk)}


def _strings(array: pa.Array) -> Iterator[str]:
    """Other values are not converted, since Python cannot hold all of Spark's."""
    if pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _strings(field)
    elif pa.types.is_nested(array.type):
        yield from _strings(array.values)
    elif pa.types.is_string(array.type) or pa.types.is_binary(array.type):
        yield from (text.decode(errors="replace") for text in array.cast(pa.binary()).drop_null().to_pylist())
