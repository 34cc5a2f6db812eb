"""How a task describes the tables that its episodes start with."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from delta_world.workspace.column_types import Record, Value, delta_type

CATALOG = "workspace"
FEATURE = "delta.feature."

ColumnType = str
"""Such as `BIGINT`, `DECIMAL(12,2)` or `STRUCT<city:STRING,zip:STRING>`."""
Row = tuple[Value, ...]
Operation = Literal["create", "clone", "append", "overwrite", "delete", "update", "merge", "optimize", "alter"]

_FEATURE_OF_PROPERTY = {
    ("delta.checkpointPolicy", "v2"): "v2Checkpoint",
    ("delta.columnMapping.mode", "name"): "columnMapping",
    ("delta.enableChangeDataFeed", "true"): "changeDataFeed",
    ("delta.enableDeletionVectors", "true"): "deletionVectors",
    ("delta.enableTypeWidening", "true"): "typeWidening",
}
_FEATURE_OF_METADATA = {
    "CURRENT_DEFAULT": "allowColumnDefaults",
    "delta.generationExpression": "generatedColumns",
    "delta.identity.start": "identityColumns",
}


def table_id(name: str) -> str:
    """The id that a fixture's table starts with. Any table that Spark creates gets a random one."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    comment: str | None = None
    nullable: bool = True
    metadata: Mapping[str, Any] = field(default_factory=Record)
    """As Delta's log has it, for a generated column, an identity column or a default."""


@dataclass(frozen=True)
class Commit:
    """One version of a table. The first commit, and only the first, is a `create` or a `clone`."""

    operation: Operation
    rows: tuple[Row, ...]
    """All the table's rows after this commit. An `append` keeps the earlier rows as its prefix."""
    job: str | None = None
    """Shown in the history as `userMetadata`."""
    predicate: str = ""
    """The condition that the history shows for a delete, an update, a merge or an overwrite of a part."""
    files: int = 1
    """The rows that this commit writes are cut, in order, into this many files in each partition."""
    time: datetime | None = None
    """In UTC. Without one it is a little before the table is built, and the agent sees it masked."""
    properties: Mapping[str, str] = field(default_factory=Record)
    """All the table's properties after this commit. A CHECK constraint is `delta.constraints.NAME`."""
    columns: tuple[Column, ...] | None = None
    """The columns that `rows` have, if they are not the table's latest. Dropping one takes column mapping."""
    key: str | None = None
    """The column on which a merge matched, by which the change feed tells an update from a delete and an insert."""
    transaction: tuple[str, int] | None = None
    """The `txnAppId` and `txnVersion` that it was written with."""
    source: tuple[str, int] | None = None
    """The table, earlier in the fixture, and its version, whose files a shallow `clone` refers to."""


@dataclass(frozen=True)
class Table:
    """A managed Delta table with its history."""

    name: str
    """The full name, `workspace.<schema>.<table>`."""
    columns: tuple[Column, ...]
    commits: tuple[Commit, ...]
    clustered_by: str | None = None
    """Makes the table one that was created with this clustering key and then optimized.

    The rows of its only commit are sorted by the key into `files` files, and the history gains that OPTIMIZE.
    """
    comment: str | None = None
    partitioned_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for column in self.columns:
            delta_type(column.type)

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.commits[-1].rows

    @property
    def version(self) -> int:
        """The latest version at the start of an episode."""
        return len(self.commits) - 1 + (self.clustered_by is not None)

    @property
    def properties(self) -> dict[str, str]:
        """The latest, with a `delta.feature.NAME` for each table feature."""
        features = {FEATURE + feature: "supported" for feature in self.features(len(self.commits) - 1)}
        return {**self.commits[-1].properties, **features}

    def features(self, version: int) -> list[str]:
        """The table features that its commits have needed up to a version. Turning a property off removes none."""
        features = ["domainMetadata", "clustering"] if self.clustered_by else []
        for commit in self.commits[: version + 1]:
            for key, value in commit.properties.items():
                features.append(_FEATURE_OF_PROPERTY.get((key, value), ""))
                features.append(key.removeprefix(FEATURE) if key.startswith(FEATURE) else "")
                features.append("checkConstraints" if key.startswith("delta.constraints.") else "")
            for column in commit.columns or self.columns:
                features += [_FEATURE_OF_METADATA.get(key, "") for key in column.metadata]
        return list(dict.fromkeys(filter(None, features)))


@dataclass(frozen=True)
class View:
    """A permanent view."""

    name: str
    query: str
    """A SELECT that gives tables by their full names."""


@dataclass(frozen=True)
class UserTable:
    """A Delta table's folder, or a Parquet or CSV file."""

    name: str
    path: Path
    signature: str
    """Changes with its files."""


@dataclass(frozen=True)
class SetUp:
    """SQL that runs once the tables are there."""

    statement: str
    place: str
    """Where it was written, for the error if it fails."""


@dataclass(frozen=True)
class Fixture:
    tables: tuple[Table, ...]
    views: tuple[View, ...] = ()
    user_tables: tuple[UserTable, ...] = ()
    setup: tuple[SetUp, ...] = ()
