"""The `FinalState` that a verifier gets: a sandbox, read from its files where that is enough."""

import uuid

from delta_world.workspace.catalog import Entry
from delta_world.workspace.delta_log import DeltaLog
from delta_world.workspace.final_state import StatementError, TableFacts
from delta_world.workspace.fixture import Row, Table
from delta_world.workspace.render import render_error
from delta_world.workspace.sandbox import Sandbox


class Inspection:
    def __init__(self, sandbox: Sandbox, *, read_files: bool = True) -> None:
        self._read_files = read_files
        self._sandbox = sandbox
        self.changed = False
        """Whether the verifier may have changed the sandbox."""
        self.repeatable = True

    def facts(self, name: str) -> TableFacts | None:
        log = self._log(name)
        return log.facts(name) if log and log.whole else None

    def rows(self, name: str) -> list[Row]:
        log = self._log(name)
        rows = log.rows() if log and self._read_files else None
        return self.sql(f"SELECT * FROM {name}") if rows is None else rows

    def is_view(self, name: str) -> bool:
        entry = self._entry(name)
        return entry is not None and entry.location is None

    def sql(self, statement: str) -> list[Row]:
        self.changed = True
        session = self._sandbox.new_session()
        try:
            # The agent's view may be what is slow, but a busy server must not be taken for that.
            return session.query(statement, 4 * self._sandbox.timeout_s).rows
        except StatementError as error:
            self.repeatable &= error.repeatable
            raise StatementError(render_error(str(error))) from None
        finally:
            session.close()

    def replace(self, table: Table) -> None:
        self.changed = True
        self._sandbox.add_table(table, uuid.uuid4().hex)

    def _entry(self, name: str) -> Entry | None:
        _, schema, table = name.split(".")
        return self._sandbox.catalog.find(schema, table)

    def _log(self, name: str) -> DeltaLog | None:
        entry = self._entry(name)
        return DeltaLog(entry.location) if entry and entry.delta and entry.location else None
