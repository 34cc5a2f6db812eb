"""The `FinalState` that a verifier gets: a sandbox, read from its files where that is enough."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from delta_world.workspace.allowlist.disk import DROPPED
from delta_world.workspace.catalog import Entry, scala_strings
from delta_world.workspace.column_types import frozen, sql_type
from delta_world.workspace.delta_log import DeltaLog, stored_text
from delta_world.workspace.final_state import StatementError, TableFacts, ViewFacts
from delta_world.workspace.fixture import CATALOG, Row, Table
from delta_world.workspace.render import render_error
from delta_world.workspace.sandbox import Sandbox


class Inspection:
    def __init__(
        self,
        sandbox: Sandbox,
        start: Callable[[], AbstractContextManager[Sandbox]] | None = None,
        *,
        read_files: bool = True,
    ) -> None:
        """`start` lends a sandbox with the episode's first tables, to a verifier that asks for them."""
        self._start = start
        self._read_files = read_files
        self._sandbox = sandbox
        self.changed = False
        """Whether the verifier may have changed the sandbox."""
        self.repeatable = True
        self._logs: dict[str, DeltaLog | None] = {}

    def tables(self) -> list[str]:
        return [f"{CATALOG}.{own.schema}.{own.name}" for own in self._sandbox.catalog.entries() if own.location]

    def facts(self, name: str, *, whole: bool = True) -> TableFacts | None:
        log = self._log(name)
        return log.facts(name) if log and log.metadata and (log.whole or not whole) else None

    def rows(self, name: str, version: int | None = None) -> list[Row]:
        log, source = self._log(name), name
        if version is not None:
            log, source = log and DeltaLog(log.folder, version), f"{name} VERSION AS OF {version}"
        rows = log.rows() if log and self._read_files else None
        return self.sql(f"SELECT * FROM {source}") if rows is None else rows

    def stored_text(self, name: str) -> set[str]:
        entry = self._entry(name)
        return stored_text(entry.location) if entry and entry.location else set()

    def dropped_text(self) -> set[str]:
        return stored_text(self._sandbox.folder / DROPPED)

    def views(self) -> dict[str, ViewFacts]:
        entries = (entry for entry in self._sandbox.catalog.entries() if entry.location is None)
        return {f"{CATALOG}.{entry.schema}.{entry.name}": _view_facts(entry.definition) for entry in entries}

    def schema_is_annotated(self, name: str) -> bool:
        schemas = (schema for schema in self._sandbox.catalog.schemas() if f"{CATALOG}.{schema.name()}" == name)
        # Spark gives every schema an owner.
        return any(own.description() or set(scala_strings(own.properties().keys())) - {"owner"} for own in schemas)

    def sql(self, statement: str) -> list[Row]:
        self.changed = True
        self._logs.clear()
        session = self._sandbox.new_session()
        try:
            # The agent's view may be what is slow, but a busy server must not be taken for that.
            return [tuple(map(frozen, row)) for row in session.query(statement, 4 * self._sandbox.timeout_s).rows]
        except StatementError as error:
            self.repeatable &= error.repeatable
            raise StatementError(render_error(str(error))) from None
        finally:
            session.close()

    def run(self, sql: str) -> list[Row]:
        self.changed = True
        self._logs.clear()
        return [tuple(map(frozen, row)) for row in self._sandbox.run_script(sql)]

    @contextmanager
    def at_start(self) -> Iterator["Inspection"]:
        assert self._start is not None
        with self._start() as sandbox:
            yield Inspection(sandbox, self._start, read_files=self._read_files)

    def replace(self, table: Table) -> None:
        self.changed = True
        self._logs.clear()
        self._sandbox.add_table(table, uuid.uuid4().hex)

    def _entry(self, name: str) -> Entry | None:
        _, schema, table = name.split(".")
        return self._sandbox.catalog.find(schema, table)

    def _log(self, name: str) -> DeltaLog | None:
        if name not in self._logs:
            entry = self._entry(name)
            self._logs[name] = DeltaLog(entry.location) if entry and entry.delta and entry.location else None
        return self._logs[name]


def _view_facts(definition: Any) -> ViewFacts:
    """From Spark's `CatalogTable`, where the properties that start with `view.` are Spark's own."""
    fields = json.loads(definition.schema().json())["fields"]
    annotated = (
        definition.comment().isDefined()
        or any(not key.startswith("view.") for key in scala_strings(definition.properties().keys()))
        or [field["name"] for field in fields] != scala_strings(definition.viewQueryColumnNames())
    )
    comments = frozenset(field["metadata"]["comment"] for field in fields if "comment" in field["metadata"])
    columns = tuple(sorted((field["name"].lower(), sql_type(field["type"]).lower()) for field in fields))
    return ViewFacts(definition.viewText().get().strip(), annotated, comments, columns)
