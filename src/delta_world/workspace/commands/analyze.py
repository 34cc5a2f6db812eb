"""ANALYZE for Delta tables: the statistics of their files, or those that DESCRIBE EXTENDED shows."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from delta_world.workspace.catalog import Entry
from delta_world.workspace.commands.context import OK, Command, Context, Text
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.dialect.patches import STATISTICS_MODE
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.notes import COLUMN_STATISTICS


def analyze_table(text: Text) -> Command | None:
    name, index = text.name(2)
    if not text.at(0, "ANALYZE", "TABLE") or not name:
        return None
    if text.at(index, "COMPUTE", "DELTA", "STATISTICS") and len(text.tokens) == index + 3:
        return Command(text.edited(text.edit(index + 1, index + 2)), partial(_file_statistics, name))
    if not text.at(index, "COMPUTE", "STATISTICS"):
        return None
    columns = text.between(index + 4) if text.at(index + 2, "FOR", "COLUMNS") else None
    if text.at(index + 2, "FOR", "ALL", "COLUMNS"):
        columns = "*"
    return Command(text.sql, partial(_table, name, columns, not text.at(index + 2, "NOSCAN")))


def analyze_tables(text: Text) -> Command | None:
    if not text.at(0, "ANALYZE", "TABLES"):
        return None
    schema = text.name(3)[0] if text.at(2, "IN") or text.at(2, "FROM") else []
    return Command(text.sql, partial(_schema, schema, not text.at(len(text.tokens) - 1, "NOSCAN")))


def _file_statistics(name: list[str], context: Context) -> pa.Table:
    if (entry := context.delta_table(name)) is None:
        context.run(f"DESCRIBE TABLE {'.'.join(map(quoted, name))}")  # For Spark's own error, if there is no table.
        raise StatementError("[DELTA_ONLY_OPERATION] COMPUTE DELTA STATISTICS is only supported for Delta tables.")
    return context.run_unchecked(f"GENERATE {STATISTICS_MODE} FOR TABLE {entry.quoted_name}")


def _table(name: list[str], columns: str | None, scans: bool, context: Context) -> pa.Table:
    if (entry := context.delta_table(name)) is None:
        return context.run()
    _analyze(entry, columns, scans, context)
    return OK


def _schema(name: list[str], scans: bool, context: Context) -> pa.Table:
    schema = ".".join(map(quoted, name or [context.directory.current_schema()]))
    for row in context.run(f"SHOW TABLES IN {schema}").to_pylist():
        entry = context.catalog.find(row["database"], row["tableName"])
        if entry and entry.delta:
            _analyze(entry, None, scans, context)
        elif entry and entry.location:
            context.run(f"ANALYZE TABLE {entry.quoted_name} COMPUTE STATISTICS {'' if scans else 'NOSCAN'}")
    return OK


def _analyze(entry: Entry, columns: str | None, scans: bool, context: Context) -> None:
    table, notes = entry.quoted_name, entry.notes
    fields = list(context.run(f"SELECT {columns} FROM {table} LIMIT 0").schema) if columns else []
    for field in fields:
        if pa.types.is_nested(field.type) and columns != "*":
            raise StatementError(
                "[UNSUPPORTED_FEATURE.ANALYZE_UNSUPPORTED_COLUMN_TYPE] The feature is not supported:"
                f" ANALYZE TABLE ... FOR COLUMNS does not support the type of the column {quoted(field.name)}."
            )
    fields = [field for field in fields if not pa.types.is_nested(field.type)]
    summary, by_column = f"{context.run(f'DESCRIBE DETAIL {table}')['sizeInBytes'][0]} bytes", {}
    if scans:
        found = context.run(f"SELECT {', '.join(['count(*)', *map(_aggregates, fields)])} FROM {table}")
        rows, *values = (column[0].as_py() for column in found.columns)
        summary += f", {rows} rows"
        for field, value in zip(fields, values, strict=True):
            by_column[field.name.lower()] = dict(zip(COLUMN_STATISTICS, value, strict=True))
    context.catalog.annotate(entry, replace(notes, statistics=summary, columns={**notes.columns, **by_column}))


def _aggregates(field: pa.Field) -> str:
    column = quoted(field.name)
    if pa.types.is_string(field.type) or pa.types.is_binary(field.type):
        bounds, lengths = ["NULL"] * 2, [f"ceil(avg(length({column})))", f"max(length({column}))"]
    else:
        width = 0 if pa.types.is_null(field.type) else -(-field.type.bit_width // 8)
        bounds, lengths = [f"min({column})", f"max({column})"], [str(width)] * 2
    values = [*bounds, f"count_if({column} IS NULL)", f"approx_count_distinct({column})", *lengths]
    return f"array({', '.join(f'string({value})' for value in values)})"
