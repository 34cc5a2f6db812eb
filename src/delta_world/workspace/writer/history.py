"""What DESCRIBE HISTORY shows of a fixture's commit."""

import json
from dataclasses import dataclass
from typing import Any

from delta_world.workspace.fixture import Commit, Table
from delta_world.workspace.writer.data_files import Action, to_json

_CONSTRAINT = "delta.constraints."


@dataclass(frozen=True)
class Change:
    added: list[Action]
    removed: list[Action]
    rows_new: int
    rows_lost: int
    rows_copied: int
    """Rows that were rewritten unchanged."""
    rows_updated: int


def describe_commit(table: Table, version: int, change: Change) -> Action:
    commit = table.commits[version]
    predicate = {"predicate": json.dumps([f"({commit.predicate})"] if commit.predicate else [])}
    output = change.rows_new + change.rows_copied
    written = {"numFiles": len(change.added), "numOutputRows": output, "numOutputBytes": _size(change.added)}
    rewritten = _file_counts(change) | {"numCopiedRows": change.rows_copied}
    parameters: dict[str, Any]
    match commit.operation:
        case "create":
            operation, metrics = "CREATE TABLE AS SELECT", written
            parameters = {
                "partitionBy": to_json(table.partitioned_by),
                "clusterBy": json.dumps([table.clustered_by] if table.clustered_by else []),
                "description": table.comment,
                "isManaged": "true",
                "properties": to_json(commit.properties),
            }
        case "clone":
            operation, metrics = "CLONE", {"sourceNumOfFiles": len(change.added), "numCopiedFiles": 0}
            parameters = dict(zip(("source", "sourceVersion"), commit.source or (), strict=True))
        case "append":
            operation, parameters, metrics = "WRITE", {"mode": "Append", "partitionBy": "[]"}, written
        case "overwrite":
            operation, parameters = "WRITE", {"mode": "Overwrite", "partitionBy": "[]"}
            parameters |= {"predicate": commit.predicate} if commit.predicate else {}
            metrics = written | {"numRemovedFiles": len(change.removed), "numRemovedBytes": _size(change.removed)}
        case "delete":
            operation, parameters, metrics = "DELETE", predicate, rewritten | {"numDeletedRows": change.rows_lost}
        case "update":
            operation, parameters, metrics = "UPDATE", predicate, rewritten | {"numUpdatedRows": change.rows_lost}
        case "merge":
            operation, metrics = "MERGE", _merge_counts(change)
            parameters = predicate | {
                "matchedPredicates": '[{"actionType":"update"}]',
                "notMatchedPredicates": '[{"actionType":"insert"}]',
                "notMatchedBySourcePredicates": "[]",
            }
        case "optimize":
            return describe_optimize(change, []) | _job(commit)
        case "alter":
            (operation, parameters), metrics = _alteration(table, table.commits[version - 1], commit), {}
    blind = commit.operation in ("create", "append", "alter")
    return _info(operation, parameters, metrics, "Serializable", blind) | _job(commit)


def describe_optimize(change: Change, keys: list[str]) -> Action:
    parameters = {"clusterBy": json.dumps(keys), "predicate": "[]", "auto": False, "isFull": False, "zOrderBy": "[]"}
    return _info("OPTIMIZE", parameters, _file_counts(change), "SnapshotIsolation", False)


def _alteration(table: Table, before: Commit, after: Commit) -> tuple[str, dict[str, Any]]:
    old, new = ({column.name: column for column in commit.columns or table.columns} for commit in (before, after))
    if added := [column for name, column in new.items() if name not in old]:
        columns = [{"column": {"name": column.name, "type": column.type.lower()}} for column in added]
        return "ADD COLUMNS", {"columns": to_json(columns)}
    if dropped := [name for name in old if name not in new]:
        return "DROP COLUMNS", {"columns": to_json(dropped)}
    changed = {key: value for key, value in after.properties.items() if before.properties.get(key) != value}
    unset = [key for key in before.properties if key not in after.properties]
    key = next(iter(changed or unset), "")
    if key.startswith(_CONSTRAINT):
        about = {"name": key.removeprefix(_CONSTRAINT), "expr": {**before.properties, **changed}[key]}
        return "ADD CONSTRAINT" if changed else "DROP CONSTRAINT", about
    if key:
        return "SET TBLPROPERTIES" if changed else "UNSET TBLPROPERTIES", {"properties": to_json(changed or unset)}
    name = next(name for name in new if new[name] != old[name])
    return "CHANGE COLUMN", {"column": to_json({"name": name, "type": new[name].type.lower()})}


def _merge_counts(change: Change) -> dict[str, int]:
    return {
        "numSourceRows": change.rows_new + change.rows_lost - change.rows_updated,
        "numOutputRows": change.rows_new + change.rows_copied,
        "numTargetRowsCopied": change.rows_copied,
        "numTargetRowsUpdated": change.rows_updated,
        "numTargetRowsInserted": change.rows_new - change.rows_updated,
        "numTargetRowsDeleted": change.rows_lost - change.rows_updated,
        "numTargetFilesAdded": len(change.added),
        "numTargetFilesRemoved": len(change.removed),
    }


def _info(operation: str, parameters: Any, metrics: dict[str, int], isolation: str, blind: bool) -> Action:
    return {
        "operation": operation,
        "operationParameters": parameters,
        "isolationLevel": isolation,
        "isBlindAppend": blind,
        "operationMetrics": {name: str(value) for name, value in metrics.items()},
    }


def _job(commit: Commit) -> Action:
    return {"userMetadata": commit.job} if commit.job else {}


def _file_counts(change: Change) -> dict[str, int]:
    counts = {"numRemovedFiles": len(change.removed), "numRemovedBytes": _size(change.removed)}
    return counts | {"numAddedFiles": len(change.added), "numAddedBytes": _size(change.added)}


def _size(files: list[Action]) -> int:
    return sum(file["size"] for file in files)
