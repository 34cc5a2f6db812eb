"""Primary and foreign keys. As on Databricks they are kept in the catalog and shown, but not enforced."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from delta_world.workspace.catalog import Entry
from delta_world.workspace.commands.context import OK, Command, Context, Text
from delta_world.workspace.dialect.edits import Edit, quoted
from delta_world.workspace.directory import listed
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.gateway import Effect
from delta_world.workspace.notes import Key

_OPTIONS = (
    "NOT ENFORCED", "DEFERRABLE", "INITIALLY DEFERRED", "RELY", "NORELY", "ENABLE NOVALIDATE", "MATCH FULL",
    "ON UPDATE NO ACTION", "ON DELETE NO ACTION",
)  # fmt: skip


def create_table(text: Text) -> Command | None:
    name, opening = text.created()
    items = text.items(opening) if name else []
    keys: list[Key] = []
    edits: list[Edit] = []
    columns: dict[str, range] = {}
    for item in filter(None, items):
        key, end = _key(text, item.start)
        if key and end == item.stop and item is not items[0]:
            keys.append(key)
            edits.append(text.edit(item.start - 1, end))
        elif column := text.tokens[item.start].name:
            columns[column], end = item, item.start + 2
            for index in item:
                if index >= end and text.tokens[index].depth == 1 and (found := _key(text, index, column))[0]:
                    key, end = found
                    keys += filter(None, [key])
                    edits.append(text.edit(index, end))
    if not keys:
        return None
    for column in {column for key in keys if not key.parent for column in key.columns} & columns.keys():
        if not any(text.at(i, "NOT", "NULL") and text.tokens[i].depth == 1 for i in columns[column]):
            after = text.tokens[columns[column].stop].start
            edits.append((after, after, " NOT NULL"))
    keeps_existing = text.at(2, "IF", "NOT", "EXISTS")
    return Command(text.edited(*edits), partial(_create, name, list(columns), keys, keeps_existing))


def add_key(text: Text) -> Command | None:
    name, index = text.altered()
    key, end = _key(text, index + 1)
    if not name or not text.at(index, "ADD") or not key or end != len(text.tokens):
        return None
    return Command(f"DESCRIBE TABLE {text.between(2, index)}", partial(_add, name, key), Effect.TABLES)


def drop_key(text: Text) -> Command | None:
    name, index = text.altered()
    if not name or not text.at(index, "DROP"):
        return None
    last = len(text.tokens) - 1
    cascades = text.at(last, "CASCADE")
    end = last if cascades or text.at(last, "RESTRICT") else last + 1
    if text.at(index + 1, "CONSTRAINT"):
        constraint = text.tokens[end - 1].name
        return Command(text.between(0, end), partial(_drop_named, name, constraint, cascades))
    start = text.after(index + 3, "IF", "EXISTS")
    columns, stop = text.names(start)
    if stop == end and text.at(index + 1, "FOREIGN" if columns else "PRIMARY", "KEY"):
        perform = partial(_drop_unnamed, name, tuple(columns), start > index + 3, cascades)
        return Command(f"DESCRIBE TABLE {text.between(2, index)}", perform, Effect.TABLES)
    return None


def _key(text: Text, index: int, column: str | None = None) -> tuple[Key | None, int]:
    """The constraint that starts at `index`, on its own or in a column's definition, and the index after it."""
    name, parent, referenced = "", [], []  # type: str, list[str], list[str]
    if text.at(index, "CONSTRAINT") and index + 1 < len(text.tokens):
        name, index = text.tokens[index + 1].name or "", index + 2
    primary, foreign = text.at(index, "PRIMARY", "KEY"), text.at(index, "FOREIGN", "KEY")
    index += 2 * (primary or foreign)
    columns, index = ([column], index) if column else text.names(index)
    if not primary and (foreign or column) and text.at(index, "REFERENCES"):
        parent, index = text.name(index + 1)
        referenced, index = text.names(index)
    if not columns or not (primary or parent):
        return None, index
    while (after := max(text.after(index, *option.split()) for option in _OPTIONS)) > index:
        index = after
    return Key(name, tuple(columns), tuple(parent), tuple(referenced)), index


def _create(name: list[str], columns: list[str], keys: list[Key], keeps_existing: bool, context: Context) -> pa.Table:
    table = context.directory.qualified(name)
    if table is None or (keeps_existing and context.catalog.find(*table)):
        return context.run()
    completed: list[Key] = []
    for key in sorted(keys, key=lambda key: bool(key.parent)):
        completed.append(_completed(key, table, columns, completed, context))
    result = context.run()
    if entry := context.catalog.find(*table):
        _keep(entry, completed, context)
    return result


def _add(name: list[str], key: Key, context: Context) -> pa.Table:
    entry = _existing(name, context)
    table = listed(entry)
    nullable = {column.name.lower(): column.nullable for column in table.columns}
    key = _completed(key, (entry.schema, entry.name), list(nullable), table.keys, context)
    if f"delta.constraints.{key.name}" in table.properties:
        raise _invalid(f"The table already has a constraint {quoted(key.name)}.")
    if not key.parent and (column := next((column for column in key.columns if nullable[column]), None)):
        raise _invalid(f"Cannot create the primary key {quoted(key.name)}: its column {quoted(column)} is nullable.")
    _keep(entry, [*table.keys, key], context)
    return OK


def _completed(key: Key, table: tuple[str, str], columns: list[str], others: Sequence[Key], context: Context) -> Key:
    """With a name and its parent's full name and columns, if it is valid."""
    parent = context.directory.qualified(key.parent) if key.parent else ()
    name = key.name or (f"{table[1]}_{key.parent[-1]}_fk" if key.parent else f"{table[1]}_pk")
    if missing := [column for column in key.columns if column not in columns]:
        raise _invalid(f"The table has no column {quoted(missing[0])}.")
    while not key.name and any(other.name == name for other in others):
        name += "_"
    if any(other.name == name for other in others):
        raise _invalid(f"The table already has a constraint {quoted(name)}.")
    if not key.parent:
        if any(not other.parent for other in others):
            raise _invalid("A table can have only one primary key.")
        return replace(key, name=name)
    candidates = others if parent == table else listed(_existing(key.parent, context)).keys
    primary = next((other.columns for other in candidates if not other.parent), ())
    referenced = key.referenced or primary
    if parent is None or sorted(referenced) != sorted(primary) or len(key.columns) != len(primary):
        raise _invalid(f"The foreign key {quoted(name)} does not match a primary key of {'.'.join(key.parent)}.")
    return Key(name, key.columns, parent, referenced)


def _drop_named(name: list[str], constraint: str | None, cascades: bool, context: Context) -> pa.Table:
    entry = context.directory.find(name)
    key = next((key for key in listed(entry).keys if key.name == constraint), None) if entry else None
    return _drop(entry, key, cascades, context) if entry and key else context.run()


def _drop_unnamed(
    name: list[str], columns: tuple[str, ...], if_exists: bool, cascades: bool, context: Context
) -> pa.Table:
    entry = _existing(name, context)
    if key := next((key for key in listed(entry).keys if (key.columns if key.parent else ()) == columns), None):
        return _drop(entry, key, cascades, context)
    if not if_exists:
        raise _invalid(f"The table has no such {'foreign' if columns else 'primary'} key.")
    return OK


def _drop(entry: Entry, key: Key, cascades: bool, context: Context) -> pa.Table:
    table = (entry.schema, entry.name)
    entries = [] if key.parent else context.catalog.entries()
    children = [child for child in entries if any(other.parent == table for other in child.notes.keys)]
    if children and not cascades:
        raise _invalid(f"A foreign key of {children[0].name} refers to {quoted(key.name)}. Use CASCADE to drop both.")
    for each in [*children, entry]:
        others = (other for other in each.notes.keys if key.parent or other.parent != table)
        _keep(each, [other for other in others if each is not entry or other.name != key.name], context)
    return OK


def _existing(name: Sequence[str], context: Context) -> Entry:
    if (entry := context.delta_table(name)) is None:
        context.run(f"DESCRIBE TABLE {'.'.join(map(quoted, name))}")  # For Spark's own error, if there is no table.
        raise _invalid("Only a Delta table can have keys.")
    return entry


def _keep(entry: Entry, keys: Sequence[Key], context: Context) -> None:
    context.catalog.annotate(entry, replace(entry.notes, keys=tuple(keys)))


def _invalid(message: str) -> StatementError:
    return StatementError(f"[INVALID_CONSTRAINT] {message}")
