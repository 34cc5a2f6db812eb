"""How a task describes the tables that its episodes start with."""

from dataclasses import dataclass
from typing import Literal

CATALOG = "workspace"

Value = str | int | float | bool | None
Row = tuple[Value, ...]
ColumnType = Literal["INT", "BIGINT", "DOUBLE", "STRING", "BOOLEAN"]
Operation = Literal["create", "append", "overwrite", "delete", "update", "merge"]


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType


@dataclass(frozen=True)
class Commit:
    """One version of a table. The first commit, and only the first, is a `create`."""

    operation: Operation
    rows: tuple[Row, ...]
    """All the table's rows after this commit. An `append` keeps the earlier rows as its prefix."""
    job: str | None = None
    """Shown in the history as `userMetadata`."""
    predicate: str = ""
    """The condition that the history shows for a delete, an update or a merge."""
    files: int = 1
    """The rows that this commit writes are cut, in order, into this many files."""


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

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.commits[-1].rows

    @property
    def version(self) -> int:
        """The latest version at the start of an episode."""
        return len(self.commits) - 1 + (self.clustered_by is not None)


@dataclass(frozen=True)
class View:
    """A permanent view."""

    name: str
    query: str
    """A SELECT that gives tables by their full names."""


@dataclass(frozen=True)
class Fixture:
    tables: tuple[Table, ...]
    views: tuple[View, ...] = ()
