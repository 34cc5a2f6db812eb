"""A live copy of a workspace: a folder of tables, a catalog and a Spark Connect session, all its own."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError
from delta_world.workspace.allowlist.disk import DiskQuota
from delta_world.workspace.allowlist.parsing import Allowlist
from delta_world.workspace.catalog import Catalog, Entry
from delta_world.workspace.clock import Clock
from delta_world.workspace.files import Listing, check_unchanged, check_writable, link_files, list_files
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Fixture, SetUp, Table, UserTable
from delta_world.workspace.gateway import Effect
from delta_world.workspace.render import render_error, render_table
from delta_world.workspace.session import Session
from delta_world.workspace.statement import Statement, split_statements
from delta_world.workspace.user_tables import Copies
from delta_world.workspace.writer import write_table

_RECENT_S = 30 * 24 * 3600


@dataclass(frozen=True)
class Outcome:
    observation: str
    error: bool
    changed: bool
    """Whether the sandbox may now differ in anything that an agent can see."""
    repeatable: bool
    """Whether the same statement in the same state would give all this again."""
    charged_s: float = 0
    spoiled: bool = False
    """Whether it failed while Spark could write, or was cancelled. The sandbox then stands for no earlier state."""


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's tables and catalog at one moment."""

    folder: Path
    source: Path
    """The folder that the entries' locations lie in."""
    files: Listing
    schemas: list[Any]
    entries: list[Entry]
    clock: Clock
    megabytes: int


class Sandbox:
    """Starts empty: `build` or `fork` fills it. One thread uses it at a time."""

    def __init__(
        self, allowlist: Allowlist, catalog: Catalog, quota: DiskQuota, timeout_s: float, copies: Copies
    ) -> None:
        self._copies = copies
        self.server = catalog.server
        self.catalog = catalog
        self.folder = quota.folder
        self._allowlist = allowlist
        self._quota = quota
        self.timeout_s = timeout_s
        self.session_changed = False
        self.clock = Clock()
        self._files: Listing | None = {}
        """As the last write left them. `None` for good once work may still be running between statements."""
        self.session = self.new_session()

    def new_session(self) -> Session:
        return Session(self._allowlist, self.catalog, self._quota)

    def build(self, fixture: Fixture) -> None:
        start = time.time()
        names = [own.name for part in (fixture.tables, fixture.user_tables, fixture.views) for own in part]
        for schema in {"default", *(name.split(".")[1] for name in names)}:
            self._schema_folder(schema).mkdir(parents=True)
            self.catalog.add_schema(schema, self._schema_folder(schema))
        self._note_files()
        for table in fixture.tables:
            self.add_table(table, table.name.split(".")[2])
        for own in fixture.user_tables:
            self._add_user_table(own)
        for view in fixture.views:
            self.session.query(f"CREATE VIEW {view.name} AS {view.query}", 10 * self.timeout_s)
        self._set_up(fixture.setup)
        # A fixture's commits have fixed times, which are shown, or else times counted back from now.
        written = (signature[1] / 1e9 for signature in list_files(self.folder).values() if signature)
        self.clock = self.clock.since(start).at(moment for moment in written if start - _RECENT_S < moment < start)

    def add_table(self, table: Table, folder_name: str) -> None:
        _, schema, name = table.name.split(".")
        location = self._schema_folder(schema) / folder_name
        write_table(table, location, lambda source: self._schema_folder(source.split(".")[1]) / source.split(".")[2])
        self.catalog.add_delta_table(schema, name, location)
        self._note_files()

    def _add_user_table(self, table: UserTable) -> None:
        _, schema, name = table.name.split(".")
        # Room for the table, and to rewrite it twice.
        self._quota.megabytes += 3 * self._copies.link(table, self._schema_folder(schema) / name) // 2**20
        self.catalog.add_delta_table(schema, name, self._schema_folder(schema) / name)
        self._note_files()

    def _set_up(self, steps: Sequence[SetUp]) -> None:
        """In a session of their own, whose settings and temporary views the agent does not get."""
        if not steps:
            return
        with closing(self.new_session()) as session:
            for step in steps:
                try:
                    self.run_script(step.statement, session)
                except StatementError as error:
                    raise UserError(f"{step.place}: the statement fails. {error}") from None

    def run_script(self, sql: str, session: Session | None = None) -> list[tuple[Any, ...]]:
        """Run a task's own statements, and give the last one's rows. Raises `StatementError`."""
        session, rows = session or self.session, []
        for statement in split_statements(sql):
            try:
                prepared = session.prepare(statement.text)
                rows = session.run(prepared, 10 * self.timeout_s).rows
            except StatementError as error:
                raise StatementError(render_error(str(error))) from None
            if prepared.admitted.effect is Effect.SESSION:  # It may be a shallow clone, which no fork can take over.
                self._files = None
        self._note_files()
        return rows

    def fork(self, snapshot: Snapshot) -> None:
        link_files(snapshot.folder, snapshot.files, self.folder)
        self._files, self.clock, self._quota.megabytes = snapshot.files, snapshot.clock, snapshot.megabytes
        for schema in snapshot.schemas:
            self.catalog.add_schema(schema.name(), self._schema_folder(schema.name()), schema)
        for entry in snapshot.entries:
            self.catalog.add_copy(entry, entry.location and self.folder / entry.location.relative_to(snapshot.source))

    def snapshot(self, folder: Path) -> Snapshot | None:
        """`None` if the sandbox holds anything that a fork would lose."""
        if self.session_changed or self._files is None:
            return None
        entries = self.catalog.entries()
        if any(e.location and not (e.delta and e.location.is_relative_to(self.folder)) for e in entries):
            return None
        link_files(self.folder, self._files, folder)
        return Snapshot(
            folder, self.folder, self._files, self.catalog.schemas(), entries, self.clock, self._quota.megabytes
        )

    def run(self, statement: Statement, timeout_s: float | None = None) -> Outcome:
        """Raises `InfrastructureError` if the disk has failed, whatever Spark made of that."""
        self.check_files()
        try:
            prepared = self.session.prepare(statement.text)
        except StatementError as error:
            return Outcome(render_error(str(error)), error=True, changed=False, repeatable=True)
        effect, connection, began = prepared.admitted.effect, self.session.connection, time.time()
        self.session_changed |= effect is Effect.SESSION
        writes, repeatable, start = not effect.reads_only, not statement.volatile, connection.charged_s
        catalog = self.catalog_hash() if writes else None
        try:
            result = self.session.run(prepared, timeout_s or self.timeout_s)
        except StatementError as error:
            observation = render_error(str(error), self.note_work(began, statement.text, lasting=writes))
            changed = writes and not (error.repeatable and self._is_as_before(catalog))
            if changed:
                self._files = None
            spoiled = writes or not error.repeatable
            return Outcome(observation, True, changed, repeatable and error.repeatable, spoiled=spoiled)
        if writes:
            self.check_disk()
            self._note_files()
        ordered = statement.sorts or effect is not Effect.QUERY
        clock, describes = self.note_work(began, statement.text, lasting=writes), prepared.admitted.describes
        observation = render_table(result.columns, result.rows, ordered=ordered, describes=describes, clock=clock)
        return Outcome(observation, False, writes, repeatable, connection.charged_s - start)

    def note_work(self, start: float, text: str, *, lasting: bool) -> Clock:
        """The clock for a call's output. Later calls get it too if this one may have left something behind."""
        clock = self.clock.since(start, text)
        if self.session_changed:
            clock = clock.in_zone(self.session.utc_offset_s())
        if lasting:
            self.clock = clock
        return clock

    def hand_to_python(self) -> None:
        """What Python changes is not followed."""
        self.check_files()
        self.session_changed, self._files = True, None
        self.clock = self.clock.in_zone(time.localtime().tm_gmtoff)

    def check_files(self) -> None:
        check_unchanged(self.folder, self._files or {})

    def check_disk(self) -> None:
        check_writable(self.folder.parent)

    def close(self) -> None:
        self.session.close()
        self.catalog.clear()

    def _schema_folder(self, schema: str) -> Path:
        return self.folder / f"{schema}.db"

    def _note_files(self) -> None:
        if self._files is not None:
            self._files = list_files(self.folder)

    def catalog_hash(self) -> int:
        return int(self._allowlist.java.catalogHash(self.catalog.base_session))

    def _is_as_before(self, catalog_hash: int | None) -> bool:
        """Whether a failed write surely left no trace. A session's temporary views and settings are not compared."""
        if self.session_changed:
            return False
        return self.catalog_hash() == catalog_hash and list_files(self.folder) == self._files
