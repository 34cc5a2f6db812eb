"""One of the server's catalogs, reached through py4j. Every live sandbox has one to itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delta_world.workspace.notes import Notes
from delta_world.workspace.server import USER, SparkServer

_PACKAGE = "org.apache.spark.sql.catalyst.catalog"
_TABLE_FIELDS = 21
_IGNORED_PROPERTIES = 20
"""The field of `CatalogTable` that holds our notes. Spark shows it nowhere, and keeps it until a table is replaced."""
_NOTES = "notes"


@dataclass(frozen=True)
class Entry:
    """A table or a view."""

    schema: str
    name: str
    location: Path | None
    """`None` for a view."""
    delta: bool
    definition: Any
    """Spark's own `CatalogTable`."""

    @property
    def quoted_name(self) -> str:
        return f"`{self.schema}`.`{self.name}`"

    @property
    def notes(self) -> Notes:
        stored = self.definition.ignoredProperties().get(_NOTES)
        return Notes.from_json(stored.get()) if stored.isDefined() else Notes()


class Catalog:
    def __init__(self, server: SparkServer) -> None:
        self.base_session = server.new_catalog()
        self.server = server
        self._shared = self.base_session.sharedState()
        self._external = self._shared.externalCatalog()
        self._none = server.scala_object("scala.None")

    def schemas(self) -> list[Any]:
        """Spark's own `CatalogDatabase` for each schema."""
        return [self._external.getDatabase(name) for name in scala_strings(self._external.listDatabases())]

    def entries(self) -> list[Entry]:
        names = scala_strings(self._external.listDatabases())
        return [
            self._entry(schema, name) for schema in names for name in scala_strings(self._external.listTables(schema))
        ]

    def find(self, schema: str, name: str) -> Entry | None:
        exists = self._external.databaseExists(schema) and self._external.tableExists(schema, name)
        return self._entry(schema, name) if exists else None

    def add_schema(self, name: str, folder: Path, like: Any = None) -> None:
        # Spark gives an owner to a schema that it creates, but not to a new catalog's `default`, which is altered.
        owned = self._empty_map().updated("owner", USER)
        comment, properties = ("", owned) if like is None else (like.description(), like.properties())
        schema = self.server.scala_object(f"{_PACKAGE}.CatalogDatabase").apply(
            name, comment, self._uri(folder), properties
        )
        if self._external.databaseExists(name):
            self._external.alterDatabase(schema)
        else:
            self._external.createDatabase(schema, False)

    def add_copy(self, entry: Entry, location: Path | None) -> None:
        """Register another catalog's entry, with a table's files at a new place."""
        definition = entry.definition
        if location is not None:
            none, place = self._none, self.server.some(self._uri(location))
            definition = definition.withNewStorage(place, none, none, False, none, definition.storage().properties())
        self._external.createTable(definition, False)

    def add_delta_table(self, schema: str, name: str, location: Path) -> None:
        """Register files as a managed table. SQL can only make them an external one, which DROP treats otherwise."""
        server, some = self.server, self.server.some
        table_class = server.scala_object(f"{_PACKAGE}.CatalogTable")

        definition = table_class.apply(
            server.java_class("org.apache.spark.sql.catalyst.TableIdentifier")(
                name, some(schema), some("spark_catalog")
            ),
            server.scala_object(f"{_PACKAGE}.CatalogTableType").MANAGED(),
            server.scala_object(f"{_PACKAGE}.CatalogStorageFormat").empty(),
            server.java_class("org.apache.spark.sql.types.StructType")(),
            some("delta"),
            *(getattr(table_class, f"apply$default${position}")() for position in range(6, _TABLE_FIELDS + 1)),
        )
        self._external.dropTable(schema, name, True, True)
        self.add_copy(Entry(schema, name, location, True, definition), location)

    def annotate(self, entry: Entry, notes: Notes) -> None:
        fields = [getattr(entry.definition, f"copy$default${position}")() for position in range(1, _TABLE_FIELDS + 1)]
        fields[_IGNORED_PROPERTIES - 1] = self._empty_map().updated(_NOTES, notes.to_json())
        self._external.alterTable(entry.definition.copy(*fields))

    def forget_log(self, location: Path) -> None:
        """Have Delta read the table at this place afresh."""
        path = self.server.java_class("org.apache.hadoop.fs.Path")(self._uri(location))
        self.server.scala_object("org.apache.spark.sql.delta.DeltaLog").invalidateCache(self.base_session, path)

    def clear(self) -> None:
        """Empty the catalog for its next sandbox, and let Delta forget the tables."""
        self._shared.cacheManager().clearCache()
        self._shared.globalTempViewManager().clear()
        for entry in self.entries():
            if entry.location is not None:
                self.forget_log(entry.location)
        for schema in scala_strings(self._external.listDatabases()):
            self._external.dropDatabase(schema, True, True)

    def _entry(self, schema: str, name: str) -> Entry:
        definition = self._external.getTable(schema, name)
        uri = definition.storage().locationUri()
        location = Path(uri.get().getPath()) if uri.isDefined() else None
        return Entry(schema, name, location, definition.provider().toString().lower() == "some(delta)", definition)

    def _uri(self, folder: Path) -> Any:
        return self.server.java_class("java.net.URI")("file", None, str(folder), None)

    def _empty_map(self) -> Any:
        return self.server.scala_object("scala.collection.immutable.Map").empty()


def scala_strings(sequence: Any) -> list[str]:
    """A Scala collection, in one call to the server."""
    return str(sequence.mkString("\n")).splitlines()
