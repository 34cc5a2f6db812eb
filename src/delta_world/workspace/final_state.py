"""What a verifier may ask about the tables that an episode left behind."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from delta_world.workspace.fixture import Column, Row, Table


class StatementError(Exception):
    """Spark refused or failed a statement. The message is the rendered error."""

    repeatable = True
    """Whether it is sure to fail in the same way again."""


@dataclass(frozen=True)
class LoggedCommit:
    version: int
    operation: str
    """As the history shows it: `WRITE`, `RESTORE`, `OPTIMIZE`, `CLUSTER BY`, `SET TBLPROPERTIES`, and so on."""
    parameters: Mapping[str, Any]
    columns: tuple[str, ...]
    """The names of the table's columns at this version."""
    changes_data: bool
    """Whether it may have changed rows or columns. Compaction and changes to properties or features do not."""
    readable: bool
    """Whether this version's data files are all still there."""


@dataclass(frozen=True)
class DataFile:
    """A live file and its statistics, by column name. A column without statistics is absent."""

    rows: int
    minimum: Mapping[str, Any]
    maximum: Mapping[str, Any]


@dataclass(frozen=True)
class TableFacts:
    """What a Delta table's log says of it."""

    original: bool
    """Whether it still has the table id that it started with."""
    columns: tuple[tuple[str, str], ...]
    """Each column's name and SQL type, such as `("id", "BIGINT")`."""
    commits: tuple[LoggedCommit, ...]
    """Oldest first."""
    clustering: tuple[str, ...]
    files: tuple[DataFile, ...]
    properties: Mapping[str, str]
    """As SHOW TBLPROPERTIES has them, with constraints and table features, but without the protocol's versions."""
    comment: str | None
    definitions: tuple[Column, ...]
    """The columns in full, without the metadata that Delta keeps for itself."""
    partitioned_by: tuple[str, ...] = ()
    protocol: tuple[int, int] = (1, 2)
    """The least reader and writer versions."""
    transactions: Mapping[str, int] = field(default_factory=dict)
    """The latest `txnVersion` of each `txnAppId`."""
    first_id: str = ""
    """The table id at the start of its log. REPLACE TABLE gives a table another id, but keeps its history."""


@dataclass(frozen=True)
class ViewFacts:
    query: str
    annotated: bool
    """Whether it has a comment, a property, or column names of its own."""
    comments: frozenset[str]
    """Those of its columns, which it may have taken over from a table's."""
    columns: tuple[tuple[str, str], ...]
    """In lower case, and sorted."""


class FinalState(Protocol):
    """A private copy of an episode's tables. Names are full names."""

    def tables(self) -> list[str]:
        """The names of all the tables."""

    def facts(self, name: str, *, whole: bool = True) -> TableFacts | None:
        """Read a table's log; `None` if the name is no Delta table, or if `whole` and it lacks its first commits."""

    def rows(self, name: str, version: int | None = None) -> list[Row]:
        """A Delta table's rows, in the order of its columns. Raises `StatementError` if it cannot be read."""

    def stored_text(self, name: str) -> set[str]:
        """Every string in the Parquet files in a table's folder, live or not, the change feed's too. Not the log's."""

    def dropped_text(self) -> set[str]:
        """The same for the tables that UNDROP can bring back."""

    def views(self) -> Mapping[str, ViewFacts]:
        """Every permanent view, by its name."""

    def schema_is_annotated(self, name: str) -> bool:
        """Whether a schema has a comment or a property."""

    def sql(self, statement: str) -> list[Row]:
        """Run a statement in a fresh session, without the agent's temporary objects. Raises `StatementError`."""

    def run(self, sql: str) -> list[Row]:
        """Run statements in the episode's own session, and give the last one's rows. Raises `StatementError`."""

    def at_start(self) -> AbstractContextManager["FinalState"]:
        """Another private copy, of the tables that the episode started with."""

    def replace(self, table: Table) -> None:
        """Put `table` in the place of whatever has its name."""
