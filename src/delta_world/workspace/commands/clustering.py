"""CLUSTER BY AUTO. It marks the table and keeps its keys; Databricks too chooses none for a table this small."""

from functools import partial

import pyarrow as pa

from delta_world.workspace.commands.context import Command, Context, Text
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.dialect.spellings import CLUSTER_BY_AUTO
from delta_world.workspace.directory import listed


def alter(text: Text) -> Command | None:
    name, index = text.altered()
    if not name or not text.at(index, "CLUSTER", "BY"):
        return None
    if text.at(index + 2, "AUTO"):
        marked = text.edit(index, index + 3, f"SET TBLPROPERTIES ('{CLUSTER_BY_AUTO}' = 'true')")
        return Command(text.edited(marked), partial(_turn_on, name))
    return Command(text.sql, partial(_turn_off, name))


def _turn_on(name: list[str], context: Context) -> pa.Table:
    entry = context.directory.find(name)
    if entry and (not entry.delta or listed(entry).partitioned_by):
        return context.run(f"ALTER TABLE {'.'.join(map(quoted, name))} CLUSTER BY NONE")  # For Delta's own refusal.
    return context.run()


def _turn_off(name: list[str], context: Context) -> pa.Table:
    result = context.run()
    if (entry := context.delta_table(name)) and CLUSTER_BY_AUTO in listed(entry).properties:
        context.run(f"ALTER TABLE {entry.quoted_name} UNSET TBLPROPERTIES ('{CLUSTER_BY_AUTO}')")
    return result
