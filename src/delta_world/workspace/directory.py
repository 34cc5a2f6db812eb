"""List a session's tables with their columns, for `information_schema` and SHOW CREATE TABLE."""

import json
from typing import Any

from pyspark.sql.types import StructType

from delta_world.workspace.catalog import Catalog, Entry
from delta_world.workspace.delta_log import DeltaLog
from delta_world.workspace.dialect.metadata import ListedColumn, ListedTable


class SessionDirectory:
    def __init__(self, catalog: Catalog, session: Any) -> None:
        self._catalog = catalog
        self._session = session

    def tables(self) -> list[ListedTable]:
        return [_listed(entry) for entry in self._catalog.entries()]

    def current_schema(self) -> str:
        return str(self._session.catalog().currentDatabase()).lower()

    def has_temporary_view(self, name: str) -> bool:
        return bool(self._session.sessionState().catalog().getRawTempView(name).isDefined())


def _listed(entry: Entry) -> ListedTable:
    log = DeltaLog(entry.location) if entry.delta and entry.location else None
    if log is None or not log.metadata:
        provider = entry.definition.provider()
        columns = _columns(entry.definition.schema().json())
        return ListedTable(entry.schema, entry.name, provider.get() if provider.isDefined() else None, columns)
    about = log.metadata
    return ListedTable(
        entry.schema,
        entry.name,
        "delta",
        _columns(about["schemaString"]),
        about.get("description"),
        about["partitionColumns"],
        log.clustering,
        about["configuration"],
    )


def _columns(schema: str) -> list[ListedColumn]:
    fields = StructType.fromJson(json.loads(schema)).fields
    return [ListedColumn(f.name, f.dataType.simpleString(), f.nullable, f.metadata.get("comment")) for f in fields]
