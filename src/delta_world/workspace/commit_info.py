"""What a fixture's commits show in the history: the operation, its parameters and its row and file counts."""

import json
from dataclasses import dataclass
from typing import Any

from delta_world.workspace.fixture import Commit

Files = list[dict[str, Any]]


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
