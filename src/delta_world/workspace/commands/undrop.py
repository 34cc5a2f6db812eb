"""UNDROP TABLE. A dropped Delta table's files wait in the sandbox's own folder, so a fork has them too."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from delta_world.workspace.allowlist.disk import DROPPED
from delta_world.workspace.catalog import Entry
from delta_world.workspace.commands.context import OK, Command, Context, Text, strings
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.files import link_files, list_files
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import CATALOG
from delta_world.workspace.notes import Notes

_RECORD = "dropped.json"


@dataclass(frozen=True)
class _Dropped:
    id: int
    """Also the name of its folder."""
    schema: str
    name: str
    notes: str
    size: int
    time: int


def drop_table(text: Text) -> Command | None:
    name, end = text.name(text.after(2, "IF", "EXISTS"))
    if not text.at(0, "DROP", "TABLE") or not name or text.at(end, "PURGE"):
        return None
    return Command(text.sql, lambda context: _drop([context.delta_table(name)], context))


def drop_schema(text: Text) -> Command | None:
    name, end = text.name(text.after(2, "IF", "EXISTS"))
    if not any(text.at(0, "DROP", word) for word in ("SCHEMA", "DATABASE")) or not text.at(end, "CASCADE"):
        return None
    return Command(
        text.sql, lambda context: _drop([e for e in context.catalog.entries() if [e.schema] == name[-1:]], context)
    )


def undrop(text: Text) -> Command | None:
    if not text.at(0, "UNDROP", "TABLE"):
        return None
    # The DROP is only checked.
    if text.at(2, "WITH", "ID") and len(text.tokens) == 5:
        return Command("DROP TABLE t", partial(_undrop_id, text.tokens[4].text.strip("'\"")))
    name, end = text.name(2)
    return Command(f"DROP {text.between(1)}", partial(_undrop_name, name)) if end == len(text.tokens) and name else None


def show_dropped(text: Text) -> Command | None:
    if not text.at(0, "SHOW", "TABLES", "DROPPED"):
        return None
    schema, end = text.name(4) if text.at(3, "IN") or text.at(3, "FROM") else ([], 3)
    limit = text.between(end + 1) if text.at(end, "LIMIT") else ""
    if end < len(text.tokens) and not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        return None
    return Command(f"SHOW TABLES {text.between(3, end)}", partial(_show, schema, int(limit) if limit else None))


def _drop(entries: Sequence[Entry | None], context: Context) -> pa.Table:
    waiting, root = _waiting(context), context.quota.folder / DROPPED
    had_root, made = root.exists(), []
    for entry in entries:
        if entry and entry.delta and entry.location and entry.location.is_dir():
            files = list_files(entry.location)
            size = sum(max(file[0] if file else 0, 4096) for file in files.values())
            number = waiting[-1].id + 1 if waiting else 1
            waiting.append(_Dropped(number, entry.schema, entry.name, entry.notes.to_json(), size, int(time.time())))
            made.append(folder := root / str(number))
            folder.mkdir(parents=True)
            link_files(entry.location, files, folder / "table")
            (folder / _RECORD).write_text(json.dumps(asdict(waiting[-1])))
    try:
        result = context.run()
    except StatementError:
        for folder in made if had_root else [root]:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    # Dropped tables have a quota of their own, so that DROP frees the tables'.
    while sum(table.size for table in waiting) > context.quota.megabytes * 2**20:
        shutil.rmtree(root / str(waiting.pop(0).id))
    return result


def _waiting(context: Context) -> list[_Dropped]:
    """The latest last."""
    records = (context.quota.folder / DROPPED).glob(f"*/{_RECORD}")
    return sorted((_Dropped(**json.loads(path.read_text())) for path in records), key=lambda table: table.id)


def _undrop_name(name: list[str], context: Context) -> pa.Table:
    wanted = context.directory.qualified(name)
    found = [table for table in _waiting(context) if (table.schema, table.name) == wanted]
    return _restore(found, ".".join(map(quoted, name)), context)


def _undrop_id(wanted: str, context: Context) -> pa.Table:
    return _restore([table for table in _waiting(context) if str(table.id) == wanted], f"with id {wanted}", context)


def _restore(found: list[_Dropped], asked: str, context: Context) -> pa.Table:
    if not found:
        raise StatementError(f"[TABLE_OR_VIEW_NOT_FOUND] There is no dropped table {asked}. See SHOW TABLES DROPPED.")
    table, catalog = found[-1], context.catalog
    context.run(f"DESCRIBE SCHEMA {quoted(table.schema)}")  # For Spark's own error, if that is gone too.
    if catalog.find(table.schema, table.name):
        raise StatementError(
            f"[TABLE_OR_VIEW_ALREADY_EXISTS] Cannot undrop {quoted(table.schema)}.{quoted(table.name)},"
            " because a table or view has that name. Rename it first."
        )
    location: Path = context.quota.folder / f"{table.schema}.db" / table.name
    if location.exists():
        location = location.with_name(f"undropped.{len(list(location.parent.iterdir()))}.{table.id}")
    location.parent.mkdir(exist_ok=True)
    folder = context.quota.folder / DROPPED / str(table.id)
    (folder / "table").rename(location)
    shutil.rmtree(folder)
    catalog.forget_log(location)
    catalog.add_delta_table(table.schema, table.name, location)
    if entry := catalog.find(table.schema, table.name):
        catalog.annotate(entry, Notes.from_json(table.notes))
    return OK


def _show(schema: list[str], limit: int | None, context: Context) -> pa.Table:
    context.run()
    name = schema[-1] if schema else context.directory.current_schema()
    tables = [table for table in _waiting(context) if table.schema == name][:limit]
    rows = [
        (CATALOG, t.schema, t.name, str(t.id), "MANAGED", time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(t.time)))
        for t in tables
    ]
    return strings(("catalogName", "schemaName", "tableName", "tableId", "tableType", "deletedAt"), rows)
