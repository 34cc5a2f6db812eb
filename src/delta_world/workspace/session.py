"""A Spark Connect session on a sandbox's catalog: statements pass its gateway, and run on its connection."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa

from delta_world.workspace.allowlist.disk import DiskQuota
from delta_world.workspace.allowlist.parsing import Allowlist
from delta_world.workspace.catalog import Catalog
from delta_world.workspace.commands import Command, Context, recognise
from delta_world.workspace.connection import Connection, Result, decode
from delta_world.workspace.directory import SessionDirectory
from delta_world.workspace.gateway import Admitted, Gateway


@dataclass(frozen=True)
class Prepared:
    """A statement that is allowed, and has not yet run."""

    admitted: Admitted
    command: Command | None


class Session:
    def __init__(self, allowlist: Allowlist, catalog: Catalog, quota: DiskQuota) -> None:
        self.server = server = catalog.server
        self.id, holder = server.open_session(catalog.base_session)
        java_session = holder.session()
        self._state = java_session.sessionState()
        self._catalog, self._quota, self._conf = catalog, quota, self._state.conf()
        self._conf.setConfString("spark.sql.warehouse.dir", str(quota.folder))
        # Delta's catalog keeps whichever session is active when it is first asked for, so that must be this one.
        java_session.sql("SHOW SCHEMAS")
        self._directory = SessionDirectory(catalog, java_session)
        self.gateway = Gateway(allowlist, java_session, self._directory)
        self.connection = Connection(server, allowlist, holder, self.id, quota)

    def prepare(self, sql: str) -> Prepared:
        """Raises `StatementError` if the statement does not parse, or is not allowed."""
        command = recognise(sql)
        admitted = self.gateway.admit(command.sql if command else sql)
        return Prepared(replace(admitted, effect=command.effect) if command and command.effect else admitted, command)

    def run(self, statement: Prepared, timeout_s: float) -> Result:
        """Raises `StatementError` for the statement's own failure, and `InfrastructureError` for ours."""
        if statement.command is None:
            return decode(self.connection.fetch(statement.admitted, timeout_s))
        return decode(self.perform(statement.command, statement.admitted, self.gateway.admit, timeout_s))

    def perform(
        self, command: Command, admitted: Admitted, admit: Callable[[str], Admitted], timeout_s: float
    ) -> pa.Table:
        parts = self.connection, self._catalog, self._directory, self._quota, self._conf
        return command.perform(Context(admitted, admit, *parts, timeout_s))

    def query(self, sql: str, timeout_s: float) -> Result:
        return self.run(self.prepare(sql), timeout_s)

    def temporary_views(self) -> str:
        """Their names, the global ones too, a line each."""
        return str(self._state.catalog().listViews("global_temp", "*").mkString("\n"))

    def utc_offset_s(self) -> int:
        """Of the session's time zone, now."""
        utilities = self.server.scala_object("org.apache.spark.sql.catalyst.util.DateTimeUtils")
        return int(utilities.getTimeZone(self._conf.sessionLocalTimeZone()).getOffset(int(time.time() * 1000))) // 1000

    def close(self) -> None:
        self.server.close_session(self.id)
