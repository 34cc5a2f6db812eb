"""Turn each of a fixture's commits into added and removed files, and write them into the Delta log."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import pyarrow as pa
import pyspark

from delta_world.workspace.column_types import DeltaType, delta_type
from delta_world.workspace.fixture import FEATURE, Column, Commit, Row, Table, table_id
from delta_world.workspace.writer.data_files import Action, Batch, DataFile, to_json
from delta_world.workspace.writer.history import Change, describe_commit, describe_optimize

_MS_BETWEEN_COMMITS = 600_000
_ROW_CHANGES = ("delete", "update", "merge")
_READER_FEATURES = ("columnMapping", "deletionVectors", "typeWidening", "v2Checkpoint", "timestampNtz")


def write_table(
    table: Table, folder: Path, folder_of: Callable[[str], Path] = Path, data: pa.Table | None = None
) -> None:
    """`folder_of` finds the source of a clone by its name. `data` stands for the rows of the only commit."""
    writer = _Writer(table, folder, folder_of)
    for commit in table.commits:
        writer.write(commit, data)
    if table.clustered_by:
        writer.cluster(table.clustered_by)


class _Writer:
    def __init__(self, table: Table, folder: Path, folder_of: Callable[[str], Path]) -> None:
        self._table = table
        self._folder = folder
        self._folder_of = folder_of
        self._version = 0
        self._rows: tuple[Row, ...] = ()
        self._live: list[DataFile] = []
        self._state: Action = {}
        """The metadata and the protocol."""
        self._transactions: dict[str, Action] = {}
        self._column_ids: dict[str, int] = {}
        self._built_ms = int(time.time()) * 1000
        (folder / "_delta_log").mkdir(parents=True)

    def write(self, commit: Commit, data: pa.Table | None) -> None:
        batch = self._batch(commit)
        before, after = Counter(self._rows), Counter(commit.rows)
        lost, new = list((before - after).elements()), list((after - before).elements())
        added, removed = self._files(commit, batch, lost, new) if data is None else (batch.write_arrow(data), [])
        changes = _changes(commit, batch.columns, lost, new) if commit.operation in _ROW_CHANGES else []
        written = sum(len(file.rows) for file in added if not file.deleted) if data is None else len(data)
        rows_new = len(new) if commit.operation in _ROW_CHANGES else written
        updated = sum(row[-1] == "update_postimage" for row in changes)
        change = Change(_actions(added), _actions(removed), rows_new, len(lost), written - rows_new, updated)
        feed = batch.write_changes(changes) if commit.properties.get("delta.enableChangeDataFeed") == "true" else []
        self._commit(commit, describe_commit(self._table, self._version, change), added, removed, feed)
        self._rows = commit.rows

    def cluster(self, key: str) -> None:
        commit = self._table.commits[0]
        place = [column.name for column in self._table.columns].index(key)
        ordered = sorted(commit.rows, key=lambda row: (row[place] is None, row[place]))
        tags = {"ZCUBE_ID": table_id(f"{self._table.name} cube"), "ZCUBE_ZORDER_BY": to_json([key])}
        added = [
            replace(file, action=file.action | {"tags": tags, "clusteringProvider": "liquid"})
            for file in self._batch(commit).write(ordered, commit.files)
        ]
        change = Change(_actions(added), _actions(self._live), 0, 0, 0, 0)
        self._commit(commit, describe_optimize(change, [key]), added, self._live, [])

    def _files(
        self, commit: Commit, batch: Batch, lost: list[Row], new: list[Row]
    ) -> tuple[list[DataFile], list[DataFile]]:
        """Those that a commit adds, and those that it removes."""
        if commit.source:
            return self._cloned(*commit.source), []
        if commit.operation == "alter":
            return [], []
        if commit.operation in ("create", "append"):
            return batch.write(commit.rows[len(self._rows) :], 1 if self._table.clustered_by else commit.files), []
        if commit.operation in _ROW_CHANGES and commit.properties.get("delta.enableDeletionVectors") == "true":
            marked, removed = self._marked(Counter(lost), batch)
            return marked + batch.write(new, commit.files), removed
        if not self._table.partitioned_by or not (commit.predicate or commit.operation in _ROW_CHANGES):
            return batch.write(commit.rows, commit.files), self._live
        touched = set(map(batch.partition_of, lost + new))
        removed = [file for file in self._live if tuple(file.action["partitionValues"].values()) in touched]
        return batch.write([row for row in commit.rows if batch.partition_of(row) in touched], commit.files), removed

    def _marked(self, lost: Counter[Row], batch: Batch) -> tuple[list[DataFile], list[DataFile]]:
        """The files with these rows in their deletion vectors, and the same as they were."""
        marked, removed = [], []
        for file in self._live:
            positions = set()
            for position, row in enumerate(file.rows):
                if position not in file.deleted and lost[row]:
                    lost[row] -= 1
                    positions.add(position)
            if positions:
                removed.append(file)
                marked.append(file.without(frozenset(positions), batch))
        if lost.total():
            raise ValueError(f"{self._table.name} cannot get deletion vectors on cloned files or older columns.")
        return [file for file in marked if len(file.deleted) < len(file.rows)], removed

    def _cloned(self, name: str, version: int) -> list[DataFile]:
        """By relative paths, where Delta writes full ones, so that a fork's clone refers to the fork's own source."""
        source = self._folder_of(name)
        files = json.loads((source / "_delta_log" / f"{version:020d}.crc").read_bytes())["allFiles"]
        place = os.path.relpath(source, self._folder)
        for vector in (file["deletionVector"] for file in files if "deletionVector" in file):
            vector["pathOrInlineDv"] = place + vector["pathOrInlineDv"]
        return [DataFile(file | {"path": f"{place}/{file['path']}"}) for file in files]

    def _time_ms(self, version: int) -> int:
        last = len(self._table.commits) - 1
        if moment := self._table.commits[min(version, last)].time:
            return int(moment.replace(tzinfo=UTC).timestamp()) * 1000 + max(0, version - last) * _MS_BETWEEN_COMMITS
        # Recent, so that a plain VACUUM deletes nothing.
        return self._built_ms - (self._table.version + 1 - version) * _MS_BETWEEN_COMMITS

    def _batch(self, commit: Commit) -> Batch:
        table, seed = self._table, f"{self._table.name} {self._version}"
        columns = commit.columns or table.columns
        return Batch(self._folder, seed, self._time_ms(self._version), columns, table.partitioned_by, commit.properties)

    def _commit(
        self, commit: Commit, info: Action, added: list[DataFile], removed: list[DataFile], feed: list[Action]
    ) -> None:
        now = self._time_ms(self._version)
        info = {"timestamp": now, **info, "engineInfo": f"Apache-Spark/{pyspark.__version__} Delta-Lake/4.4.1"}
        actions = [{"commitInfo": info | ({"readVersion": self._version - 1} if self._version else {})}]
        state = {"metaData": self._metadata(commit), "protocol": self._protocol()}
        actions += [{name: action} for name, action in state.items() if action != self._state.get(name)]
        actions += [{"domainMetadata": domain} for domain in self._domains() if not self._version]
        if commit.transaction:
            app, number = commit.transaction
            self._transactions[app] = {"appId": app, "version": number, "lastUpdated": now}
            actions.append({"txn": self._transactions[app]})
        changes_data = {"dataChange": info["operation"] != "OPTIMIZE"}
        actions += [{"add": file | changes_data} for file in _actions(added)]
        removal = {"deletionTimestamp": now, **changes_data, "extendedFileMetadata": True}
        kept = ("path", "partitionValues", "size", "deletionVector")
        actions += [{"remove": {key: f[key] for key in kept if key in f} | removal} for f in _actions(removed)]
        actions += [{"cdc": file} for file in feed]
        self._state, self._live = state, [file for file in self._live if file not in removed] + added
        self._write_log("json", actions, now)
        self._write_log("crc", [self._checksum()], now)
        self._version += 1

    def _write_log(self, suffix: str, lines: list[Action], time_ms: int) -> None:
        path = self._folder / "_delta_log" / f"{self._version:020d}.{suffix}"
        path.write_text("".join(to_json(line) + "\n" for line in lines))
        # A commit's time is its file's modification time.
        os.utime(path, (time_ms / 1000,) * 2)

    def _checksum(self) -> Action:
        """The version's summary, which spares Spark a replay of the log to learn the schema."""
        files = _actions(self._live)
        checksum = {
            "tableSizeBytes": sum(file["size"] for file in files),
            "numFiles": len(files),
            "numMetadata": 1,
            "numProtocol": 1,
            "setTransactions": list(self._transactions.values()),
            "domainMetadata": self._domains(),
            "metadata": self._state["metaData"],
            "protocol": self._state["protocol"],
            "allFiles": [file | {"dataChange": False} for file in files],
        }
        if "deletionVectors" in self._table.features(self._version):
            counts = [file.get("deletionVector", {}).get("cardinality", 0) for file in files]
            digits = Counter(len(str(count).lstrip("0")) for count in counts)
            checksum["numDeletedRecordsOpt"], checksum["numDeletionVectorsOpt"] = sum(counts), len(files) - digits[0]
            checksum["deletedRecordCountsHistogramOpt"] = {"deletedRecordCounts": [digits[n] for n in range(10)]}
        return checksum

    def _metadata(self, commit: Commit) -> Action:
        schema: Action = {"type": "struct", "fields": list(map(_field, commit.columns or self._table.columns))}
        configuration = {key: value for key, value in commit.properties.items() if not key.startswith(FEATURE)}
        if configuration.get("delta.columnMapping.mode") == "name":
            self._map_columns(schema, "")
            configuration["delta.columnMapping.maxColumnId"] = str(len(self._column_ids))
        return {
            "id": table_id(self._table.name),
            **({"description": self._table.comment} if self._table.comment else {}),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": to_json(schema),
            "partitionColumns": list(self._table.partitioned_by),
            "configuration": configuration,
            "createdTime": self._time_ms(0),
        }

    def _map_columns(self, kind: DeltaType, path: str) -> None:
        """As for a table that got column mapping after its columns: each is stored under its own name."""
        if isinstance(kind, str):
            return
        for field in kind.get("fields", ()):
            number = self._column_ids.setdefault(f"{path}.{field['name']}", len(self._column_ids) + 1)
            field["metadata"] |= {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": field["name"]}
            self._map_columns(field["type"], f"{path}.{field['name']}")
        for part in ("elementType", "keyType", "valueType"):
            self._map_columns(kind.get(part, ""), f"{path}.{part}")

    def _protocol(self) -> Action:
        if not (features := self._table.features(self._version)):
            return {"minReaderVersion": 1, "minWriterVersion": 2}
        readers = [feature for feature in features if feature in _READER_FEATURES]
        reader = {"minReaderVersion": 3, "readerFeatures": readers}
        if readers in ([], ["columnMapping"]):
            reader = {"minReaderVersion": 1 + len(readers)}
        return reader | {"minWriterVersion": 7, "writerFeatures": [*features, "invariants", "appendOnly"]}

    def _domains(self) -> list[Action]:
        if not self._table.clustered_by:
            return []
        configuration = {"clusteringColumns": [[self._table.clustered_by]], "domainName": "delta.clustering"}
        return [{"domain": "delta.clustering", "configuration": to_json(configuration), "removed": False}]


def _changes(commit: Commit, columns: Sequence[Column], lost: list[Row], new: list[Row]) -> list[Row]:
    """The rows of the change feed. Without a key, as many rows as can be count as updated."""
    if commit.key is None:
        updated = min(len(lost), len(new))
        were_updated, are_updated = ([n < updated for n in range(len(rows))] for rows in (lost, new))
    else:
        place = [column.name for column in columns].index(commit.key)
        keys = {row[place] for row in lost} & {row[place] for row in new}
        were_updated, are_updated = ([row[place] in keys for row in rows] for rows in (lost, new))
    return [
        *((*row, "update_preimage" if update else "delete") for row, update in zip(lost, were_updated, strict=True)),
        *((*row, "update_postimage" if update else "insert") for row, update in zip(new, are_updated, strict=True)),
    ]


def _field(column: Column) -> Action:
    metadata = {**column.metadata, **({"comment": column.comment} if column.comment else {})}
    return {"name": column.name, "type": delta_type(column.type), "nullable": column.nullable, "metadata": metadata}


def _actions(files: list[DataFile]) -> list[Action]:
    return [file.action for file in files]
