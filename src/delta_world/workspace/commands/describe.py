"""What Databricks adds to DESCRIBE: clustering keys, and in its longer form statistics and constraints."""

from functools import partial

import pyarrow as pa

from delta_world.workspace.commands.context import Command, Context, Text, strings
from delta_world.workspace.directory import listed
from delta_world.workspace.fixture import CATALOG
from delta_world.workspace.notes import COLUMN_STATISTICS

_Row = tuple[str | None, ...]
_BLANK = ("", "", "")


def describe(text: Text) -> Command | None:
    if not text.at(0, "DESCRIBE") and not text.at(0, "DESC"):
        return None
    if len(text.tokens) > 2 and text.tokens[1].upper in ("HISTORY", "DETAIL", "QUERY") and not text.at(2, "."):
        return None
    start = text.after(1, "TABLE")
    extended = text.at(start, "EXTENDED") or text.at(start, "FORMATTED")
    name, _ = text.name(start + extended)
    return Command(text.sql, partial(_describe, name, extended)) if name else None


def _describe(name: list[str], extended: bool, context: Context) -> pa.Table:
    result = context.run()
    if result.column_names[0] not in ("col_name", "info_name") or (entry := context.delta_table(name)) is None:
        return result
    rows: list[_Row] = [tuple(row.values()) for row in result.to_pylist()]
    if result.column_names[0] == "info_name":
        statistics = entry.notes.columns.get(str(rows[0][1]).lower(), {})
        return strings(
            result.column_names, rows + [(key, statistics.get(key) or "NULL") for key in COLUMN_STATISTICS] * extended
        )
    table = listed(entry)
    types = {row[0]: row for row in rows[: len(table.columns)]}
    if table.clustered_by:
        rows[len(table.columns) : len(table.columns)] = [
            ("# Clustering Information", "", ""),
            ("# col_name", "data_type", "comment"),
            *(types.get(column, (column, "", None)) for column in table.clustered_by),
        ]
    if ("# Detailed Table Information", "", "") in rows:
        at = rows.index(("# Detailed Table Information", "", "")) + 1
        rows[at : at + 1] = [("Catalog", CATALOG, ""), ("Database", entry.schema, ""), ("Table", entry.name, "")]
        if statistics_line := entry.notes.statistics:
            rows.insert(at + 3, ("Statistics", statistics_line, ""))
        if table.keys:
            rows += [_BLANK, ("# Constraints", "", ""), *((key.name, key.definition, "") for key in table.keys)]
    return strings(result.column_names, rows)
