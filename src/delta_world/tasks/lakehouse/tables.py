"""A table while a task is being made: its history grows a commit at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from delta_world.workspace.column_types import Record
from delta_world.workspace.fixture import Column, Commit, Operation, Row, Table

Values = dict[str, Any]
"""A row, by role. A missing role is NULL."""


@dataclass
class Draft:
    """In an f-string it is the table's full name, and `draft["key"]` is the name of the column with that role.

    A column that has no role in `domains.ROLES` goes by its own name. Each write takes `job` and `time`, and
    whatever else a `Commit` has.
    """

    name: str
    comment: str
    columns: dict[str, Column]
    clock: Callable[[], datetime]
    properties: dict[str, str] = field(default_factory=dict)
    partitioned_by: tuple[str, ...] = ()
    """Roles."""
    clustered_by: str | None = None
    commits: list[Commit] = field(default_factory=list)
    versions: list[list[Values]] = field(default_factory=list)
    """The rows at each version."""

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, role: str) -> str:
        return self.columns[role].name

    @property
    def rows(self) -> list[Values]:
        """A copy of the latest."""
        return [dict(row) for row in self.versions[-1]]

    @property
    def version(self) -> int:
        return len(self.commits) - 1

    def commit(self, operation: Operation, rows: Iterable[Values], **details: Any) -> int:
        """Make these all the table's rows, and give the new version."""
        time = details.pop("time", None) or self.clock()
        if self.commits and time <= (self.commits[-1].time or time):
            raise ValueError(f"Version {self.version + 1} of {self} would be older than the one before it.")
        self.versions.append([dict(row) for row in rows])
        details |= {"time": time, "properties": Record(self.properties), "columns": tuple(self.columns.values())}
        self.commits.append(Commit(operation, tuple(self.tuples(self.versions[-1])), **details))
        return self.version

    def append(self, rows: Iterable[Values], **details: Any) -> int:
        return self.commit("append", [*self.rows, *rows], **details)

    def delete(self, where: Callable[[Values], bool], predicate: str, **details: Any) -> int:
        return self.commit("delete", [row for row in self.rows if not where(row)], predicate=predicate, **details)

    def update(
        self, where: Callable[[Values], bool], change: Callable[[Values], Values], predicate: str, **details: Any
    ) -> int:
        """`change` gives a row's new values, for the roles that change."""
        rows = [row | change(row) if where(row) else row for row in self.rows]
        return self.commit("update", rows, predicate=predicate, **details)

    def merge(self, rows: Iterable[Values], **details: Any) -> int:
        """An upsert on the key."""
        new = {row["key"]: row for row in rows}
        old = {row["key"] for row in self.rows}
        merged = [new.get(row["key"], row) for row in self.rows] + [row for key, row in new.items() if key not in old]
        return self.commit("merge", merged, predicate=f"t.{self['key']} = s.{self['key']}", key=self["key"], **details)

    def alter(
        self,
        properties: Mapping[str, str | None] | None = None,
        columns: Mapping[str, Column | None] | None = None,
        **details: Any,
    ) -> int:
        """Set properties, or add or redefine columns. `None` removes one."""
        self.properties = {k: v for k, v in {**self.properties, **(properties or {})}.items() if v is not None}
        self.columns = {role: c for role, c in {**self.columns, **(columns or {})}.items() if c is not None}
        return self.commit("alter", self.rows, **details)

    def tuples(self, rows: Iterable[Values]) -> list[Row]:
        return [tuple(row.get(role) for role in self.columns) for row in rows]

    def table(self, rows: Iterable[Values] | None = None) -> Table:
        """With `rows`, it has those and no history: hidden data, for `FinalState.replace`."""
        commits = self.commits
        if rows is not None:
            commits = [replace(commits[-1], operation="create", rows=tuple(self.tuples(rows)), source=None)]
        clustered_by, partitioned_by = self.clustered_by and self[self.clustered_by], self.partitioned_by
        columns = tuple(self.columns.values())
        return Table(
            self.name, columns, tuple(commits), clustered_by, self.comment, tuple(map(self.__getitem__, partitioned_by))
        )
