"""Read a Delta table from its files, in milliseconds. An agent's queries never do: Spark answers those."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from delta_world.workspace.delta_writer import table_id
from delta_world.workspace.final_state import DataFile, LoggedCommit, TableFacts
from delta_world.workspace.fixture import Row

_SQL_TYPES = {"integer": "INT", "long": "BIGINT", "short": "SMALLINT", "byte": "TINYINT"}
_PLAIN_TYPES = ("integer", "long", "double", "string", "boolean")


class DeltaLog:
    """A replay of a table's JSON commits, up to `version` or else to the last."""

    def __init__(self, folder: Path, version: int | None = None) -> None:
        self.folder = folder
        self._commits: list[tuple[LoggedCommit, set[str]]] = []
        """Each with the paths of the files that are live after it."""
        self._files: dict[tuple[str, str], dict[str, Any]] = {}
        self.metadata: dict[str, Any] = {}
        self._protocol: dict[str, Any] = {}
        self._fields: list[dict[str, Any]] = []
        self._clustering: list[list[str]] = []
        for path in sorted(folder.glob(f"_delta_log/{'[0-9]' * 20}.json")):
            if version is None or int(path.stem) <= version:
                self._replay(int(path.stem), [json.loads(line) for line in path.read_bytes().splitlines()])
        self._names = {_physical_name(field): field["name"] for field in self._fields}

    @property
    def whole(self) -> bool:
        """Whether the log is there from its first commit on. An agent can have Delta delete the early ones."""
        return bool(self._commits) and self._commits[0][0].version == 0

    @property
    def clustering(self) -> tuple[str, ...]:
        return tuple(self._names.get(path[0], path[0]) for path in self._clustering)

    def facts(self, name: str) -> TableFacts:
        paths = set().union(*(live for _, live in self._commits))
        missing = {path for path in paths if not (self.folder / unquote(path)).is_file()}
        # Reader version 2 is from before features had names, and stands for column mapping.
        implied = ["columnMapping"] if self._protocol["minReaderVersion"] == 2 else []
        features = {f"delta.feature.{own}": "supported" for own in self._protocol.get("writerFeatures", []) + implied}
        return TableFacts(
            original=self.metadata["id"] == table_id(name),
            columns=tuple((field["name"], _sql_type(field["type"])) for field in self._fields),
            commits=tuple(replace(commit, readable=missing.isdisjoint(live)) for commit, live in self._commits),
            clustering=self.clustering,
            files=tuple(map(self._data_file, self._files.values())),
            properties=self.metadata["configuration"] | features,
            comment=self.metadata.get("description"),
            annotated=tuple(field["name"] for field in self._fields if _is_annotated(field)),
        )

    def rows(self) -> list[Row] | None:
        """The rows, or `None` where it takes Spark: deletion vectors, partitions, rarer types, missing files."""
        paths = [self.folder / unquote(file["path"]) for file in self._files.values()]
        if (
            not self.whole
            or self.metadata["partitionColumns"]
            or any(field["type"] not in _PLAIN_TYPES for field in self._fields)
            or any(file.get("deletionVector") for file in self._files.values())
            or not all(path.is_file() for path in paths)
        ):
            return None
        rows: list[Row] = []
        for path in paths:
            data = pq.ParquetFile(path).read(use_threads=False)
            columns = [data[n].to_pylist() if n in data.column_names else [None] * len(data) for n in self._names]
            rows.extend(zip(*columns, strict=True))
        return rows

    def _replay(self, version: int, actions: list[dict[str, Any]]) -> None:
        info: dict[str, Any] = {}
        columns_before, changes_rows = _identities(self._fields), False
        for action in actions:
            info = action.get("commitInfo", info)
            self._protocol = action.get("protocol", self._protocol)
            if "metaData" in action:
                self.metadata = action["metaData"]
                self._fields = json.loads(self.metadata["schemaString"])["fields"]
            if (domain := action.get("domainMetadata")) and domain["domain"] == "delta.clustering":
                self._clustering = [] if domain["removed"] else json.loads(domain["configuration"])["clusteringColumns"]
            if file := action.get("add") or action.get("remove"):
                changes_rows |= file["dataChange"]
                key = file["path"], json.dumps(file.get("deletionVector"), sort_keys=True)
                if "add" in action:
                    self._files[key] = file
                else:
                    self._files.pop(key, None)
        operation, parameters = info.get("operation", ""), info.get("operationParameters", {})
        columns = tuple(field["name"] for field in self._fields)
        changes_data = changes_rows or _identities(self._fields) != columns_before
        commit = LoggedCommit(version, operation, parameters, columns, changes_data, readable=True)
        self._commits.append((commit, {path for path, _ in self._files}))

    def _data_file(self, file: dict[str, Any]) -> DataFile:
        stats = json.loads(file.get("stats") or "{}")
        path = self.folder / unquote(file["path"])
        rows = stats.get("numRecords", pq.read_metadata(path).num_rows if not stats and path.is_file() else 0)
        low, high = (
            {self._names[name]: value for name, value in stats.get(side, {}).items() if name in self._names}
            for side in ("minValues", "maxValues")
        )
        return DataFile(rows, low, high)


def _physical_name(field: dict[str, Any]) -> str:
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))


def _identities(fields: list[dict[str, Any]]) -> list[tuple[str, str, Any]]:
    """A column that is dropped and added again differs only in its physical name."""
    return [(field["name"], _physical_name(field), field["type"]) for field in fields]


def _is_annotated(field: dict[str, Any]) -> bool:
    notes = (key for key in field["metadata"] if not key.startswith(("delta.columnMapping.", "delta.typeChanges")))
    return any(notes) or not field["nullable"]


def _sql_type(delta_type: str | dict[str, Any]) -> str:
    name = delta_type if isinstance(delta_type, str) else delta_type["type"]
    return _SQL_TYPES.get(name, name.upper())
