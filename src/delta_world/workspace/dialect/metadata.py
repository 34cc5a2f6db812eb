"""What Databricks tells about tables and Spark does not: `information_schema`, and SHOW CREATE TABLE for Delta."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from delta_world.core.sql_lexer import Token, words_at
from delta_world.workspace.dialect.edits import Edit, dotted_name, literal, quoted
from delta_world.workspace.fixture import CATALOG, Column
from delta_world.workspace.notes import Key


@dataclass(frozen=True)
class ListedTable:
    schema: str
    name: str
    format: str | None
    """`None` for a view."""
    columns: Sequence[Column]
    """Their types are as Spark writes them, such as `decimal(10,2)`."""
    comment: str | None = None
    partitioned_by: Sequence[str] = ()
    clustered_by: Sequence[str] = ()
    properties: dict[str, str] = field(default_factory=dict)
    keys: Sequence[Key] = ()
    query: str | None = None
    """A view's."""


class Directory(Protocol):
    def tables(self) -> list[ListedTable]:
        """Every permanent table and view."""

    def schemas(self) -> dict[str, str]:
        """Each schema's comment, by its name."""

    def current_schema(self) -> str: ...

    def has_temporary_view(self, name: str) -> bool: ...


_Cell = str | int | None

_TABLE_KEY = "table_catalog STRING, table_schema STRING, table_name STRING"
_VIEWS = {
    "tables": f"{_TABLE_KEY}, table_type STRING, comment STRING, data_source_format STRING",
    "columns": f"{_TABLE_KEY}, column_name STRING, ordinal_position INT, is_nullable STRING, full_data_type STRING,"
    " data_type STRING, comment STRING, column_default STRING, partition_index INT",
    "views": f"{_TABLE_KEY}, view_definition STRING",
    "table_constraints": f"{_TABLE_KEY}, constraint_name STRING, constraint_type STRING, enforced STRING",
    "key_column_usage": f"{_TABLE_KEY}, constraint_name STRING, column_name STRING, ordinal_position INT",
    "schemata": "catalog_name STRING, schema_name STRING, comment STRING",
}
_CHECK = "delta.constraints."
_TYPE_NAMES = {"BIGINT": "LONG", "SMALLINT": "SHORT", "TINYINT": "BYTE"}


def information_schema(tokens: list[Token]) -> Iterator[tuple[str, int, int]]:
    """Each use of one of its views, and where that starts and ends."""
    for index, token in enumerate(tokens):
        if token.name in (CATALOG, "system", "information_schema") and not words_at(tokens, index - 1, "."):
            parts = dotted_name(tokens, index)
            if len(parts) <= 3 and parts[-2:-1] == ["information_schema"] and parts[-1] in _VIEWS:
                yield parts[-1], token.start, tokens[index + 2 * len(parts) - 2].end


def view_query(view: str, directory: Directory) -> str:
    columns = [column.split() for column in _VIEWS[view].split(", ")]
    rows: list[list[_Cell]]
    if view == "schemata":
        rows = [[CATALOG, name, comment or None] for name, comment in directory.schemas().items()]
    else:
        rows = [[CATALOG, table.schema, table.name, *row] for table in directory.tables() for row in _rows(view, table)]
    values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows or [[None] * len(columns)])
    casts = ", ".join(f"CAST(col{i} AS {kind}) AS {name}" for i, (name, kind) in enumerate(columns, 1))
    return f"SELECT {casts} FROM VALUES {values} WHERE col1 IS NOT NULL"


def show_create_table(tokens: list[Token], directory: Directory) -> Iterator[Edit]:
    parts = dotted_name(tokens, 3)
    if not words_at(tokens, 0, "SHOW", "CREATE", "TABLE") or len(tokens) != 2 * len(parts) + 2 or len(parts) > 3:
        return
    wanted = [CATALOG, directory.current_schema()][: 3 - len(parts)] + parts
    for table in directory.tables():
        if [CATALOG, table.schema, table.name] == wanted and table.format == "delta":
            yield tokens[0].start, tokens[-1].end, f"SELECT {literal(_definition(table))} AS createtab_stmt"


def _rows(view: str, table: ListedTable) -> Iterator[Sequence[_Cell]]:
    """What follows the table's name in each of its rows."""
    match view:
        case "tables":
            yield ["MANAGED" if table.format else "VIEW", table.comment, table.format and table.format.upper()]
        case "views" if table.query is not None:
            yield [table.query]
        case "table_constraints":
            yield from ([key.name, key.kind, "NO"] for key in table.keys)
            checks = (key.removeprefix(_CHECK) for key in table.properties if key.startswith(_CHECK))
            yield from ([name, "CHECK", "YES"] for name in checks)
        case "key_column_usage":
            yield from ((key.name, name, place) for key in table.keys for place, name in enumerate(key.columns, 1))
        case "columns":
            partitions = {name: place for place, name in enumerate(table.partitioned_by)}
            for place, column in enumerate(table.columns):
                kind = re.split(r"\W", column.type)[0].upper()
                typed = ["YES" if column.nullable else "NO", column.type, _TYPE_NAMES.get(kind, kind)]
                notes = [column.comment, column.metadata.get("CURRENT_DEFAULT")]
                yield [column.name, place, *typed, *notes, partitions.get(column.name)]


def _column(column: Column) -> str:
    about = column.metadata
    parts = [_quoted(column.name), column.type if "<" in column.type else column.type.upper()]
    if not column.nullable:
        parts.append("NOT NULL")
    if "delta.generationExpression" in about:
        parts.append(f"GENERATED ALWAYS AS ({about['delta.generationExpression']})")
    if "delta.identity.start" in about:
        parts.append(
            f"GENERATED {'BY DEFAULT' if about['delta.identity.allowExplicitInsert'] else 'ALWAYS'} AS IDENTITY"
        )
        parts.append(f"(START WITH {about['delta.identity.start']} INCREMENT BY {about['delta.identity.step']})")
    if "CURRENT_DEFAULT" in about:
        parts.append(f"DEFAULT {about['CURRENT_DEFAULT']}")
    if column.comment:
        parts.append(f"COMMENT {literal(column.comment)}")
    return " ".join(parts)


def _definition(table: ListedTable) -> str:
    keys = (f"CONSTRAINT {quoted(key.name)} {key.definition}" for key in table.keys)
    columns = ",\n".join(f"  {item}" for item in (*map(_column, table.columns), *keys))
    lines = [f"CREATE TABLE {CATALOG}.{table.schema}.{table.name} (\n{columns})", "USING delta"]
    for clause, names in (("PARTITIONED BY", table.partitioned_by), ("CLUSTER BY", table.clustered_by)):
        if names:
            lines.append(f"{clause} ({', '.join(map(_quoted, names))})")
    if table.comment:
        lines.append(f"COMMENT {literal(table.comment)}")
    if table.properties:
        pairs = ",\n".join(f"  {literal(key)} = {literal(value)}" for key, value in sorted(table.properties.items()))
        lines.append(f"TBLPROPERTIES (\n{pairs})")
    return "\n".join(lines)


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else quoted(name)
