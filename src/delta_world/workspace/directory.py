"""Find a session's tables by name, and list them with their columns."""

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql.types import StructType

from delta_world.workspace.catalog import Catalog, Entry
from delta_world.workspace.delta_log import DeltaLog
from delta_world.workspace.dialect import SPARK_CATALOG
from delta_world.workspace.dialect.metadata import ListedTable
from delta_world.workspace.fixture import CATALOG, Column


class SessionDirectory:
    def __init__(self, catalog: Catalog, session: Any) -> None:
        self._catalog = catalog
        self._session = session

    def tables(self) -> list[ListedTable]:
        return [listed(entry) for entry in self._catalog.entries()]

    def current_schema(self) -> str:
        return str(self._session.catalog().currentDatabase()).lower()

    def schemas(self) -> dict[str, str]:
        return {schema.name(): schema.description() for schema in self._catalog.schemas()}

    def qualified(self, name: Sequence[str]) -> tuple[str, str] | None:
        """The schema and the table that a name in lower case means, if it can mean one."""
        if len(name) == 1:
            return self.current_schema(), name[0]
        return (name[-2], name[-1]) if name and list(name[:-2]) in ([], [CATALOG], [SPARK_CATALOG]) else None

    def find(self, name: Sequence[str]) -> Entry | None:
        """The permanent table or view that a query would find by this name."""
        table = self.qualified(name)
        return (
            None
            if table is None or (len(name) == 1 and self.has_temporary_view(name[0]))
            else self._catalog.find(*table)
        )

    def has_temporary_view(self, name: str) -> bool:
        return bool(self._session.sessionState().catalog().getRawTempView(name).isDefined())


def listed(entry: Entry) -> ListedTable:
    log = DeltaLog(entry.location) if entry.delta and entry.location else None
    if log is None or not log.metadata:
        definition = entry.definition
        provider, comment, query = map(_optional, (definition.provider(), definition.comment(), definition.viewText()))
        return ListedTable(
            entry.schema, entry.name, provider, _columns(definition.schema().json()), comment, query=query
        )
    about, columns = log.metadata, _columns(log.metadata["schemaString"])
    names = {column.name.lower() for column in columns}
    return ListedTable(
        entry.schema,
        entry.name,
        "delta",
        columns,
        about.get("description"),
        about["partitionColumns"],
        log.clustering,
        about["configuration"],
        [key for key in entry.notes.keys if names.issuperset(key.columns)],
    )


def _optional(option: Any) -> str | None:
    return str(option.get()) if option.isDefined() else None


def _columns(schema: str) -> list[Column]:
    fields = StructType.fromJson(json.loads(schema)).fields
    return [
        Column(f.name, f.dataType.simpleString(), f.metadata.get("comment"), f.nullable, f.metadata) for f in fields
    ]
