"""Read a Delta table from its files, in milliseconds. An agent's queries never do: Spark answers those."""

import json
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
    """A replay of a table's JSON commits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._commits: list[LoggedCommit] = []
        self._files: dict[tuple[str, str], dict[str, Any]] = {}
        self.metadata: dict[str, Any] = {}
        self._clustering: list[list[str]] = []
        for path in sorted(folder.glob(f"_delta_log/{'[0-9]' * 20}.json")):
            self._replay(int(path.stem), [json.loads(line) for line in path.read_bytes().splitlines()])
        self._fields = json.loads(self.metadata["schemaString"])["fields"] if self.metadata else []
        self._names = {
            f["metadata"].get("delta.columnMapping.physicalName", f["name"]): f["name"] for f in self._fields
        }

    @property
    def whole(self) -> bool:
        """Whether the log is there from its first commit on. An agent can have Delta delete the early ones."""
        return bool(self._commits) and self._commits[0].version == 0

    @property
    def clustering(self) -> tuple[str, ...]:
        return tuple(self._names.get(path[0], path[0]) for path in self._clustering)

    def facts(self, name: str) -> TableFacts:
        return TableFacts(
            original=self.metadata["id"] == table_id(name),
            columns=tuple((field["name"], _sql_type(field["type"])) for field in self._fields),
            commits=tuple(self._commits),
            clustering=self.clustering,
            files=tuple(map(self._data_file, self._files.values())),
        )

    def rows(self) -> list[Row] | None:
        """The rows, or `None` where it takes Spark: deletion vectors, partitions, rarer types, missing files."""
        paths = [self._folder / unquote(file["path"]) for file in self._files.values()]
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
        for action in actions:
            info = action.get("commitInfo", info)
            self.metadata = action.get("metaData", self.metadata)
            if (domain := action.get("domainMetadata")) and domain["domain"] == "delta.clustering":
                self._clustering = [] if domain["removed"] else json.loads(domain["configuration"])["clusteringColumns"]
            if file := action.get("add") or action.get("remove"):
                key = file["path"], json.dumps(file.get("deletionVector"), sort_keys=True)
                if "add" in action:
                    self._files[key] = file
                else:
                    self._files.pop(key, None)
        operation, parameters = info.get("operation", ""), info.get("operationParameters", {})
        self._commits.append(LoggedCommit(version, operation, parameters))

    def _data_file(self, file: dict[str, Any]) -> DataFile:
        stats = json.loads(file.get("stats") or "{}")
        path = self._folder / unquote(file["path"])
        rows = stats.get("numRecords", pq.read_metadata(path).num_rows if not stats and path.is_file() else 0)
        low, high = (
            {self._names[name]: value for name, value in stats.get(side, {}).items() if name in self._names}
            for side in ("minValues", "maxValues")
        )
        return DataFile(rows, low, high)


def _sql_type(delta_type: str | dict[str, Any]) -> str:
    name = delta_type if isinstance(delta_type, str) else delta_type["type"]
    return _SQL_TYPES.get(name, name.upper())
