"""How the tables, views and schemas of one sandbox differ from those of another, for a person to review."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from delta_world.workspace.catalog import Entry
from delta_world.workspace.delta_log import DeltaLog
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.directory import listed
from delta_world.workspace.final_state import StatementError, TableFacts
from delta_world.workspace.fixture import CATALOG, Column
from delta_world.workspace.render import render_error
from delta_world.workspace.sandbox import Sandbox

_EXAMPLES = 5
_TIMEOUT_S = 3600
_TIME = "yyyy-MM-dd HH:mm:ss.SSSSSS"

Parts = Mapping[str, str]
"""A definition, by the name of each part: `column id`, `property delta.appendOnly`, `comment`."""


@dataclass
class Rows:
    count: int = 0
    examples: list[str] = field(default_factory=list)
    """JSON objects, without their NULLs."""


@dataclass
class Change:
    name: str
    kind: str
    """`table`, `view` or `schema`."""
    action: str
    """`created`, `changed` or `dropped`."""
    definition: dict[str, tuple[str | None, str | None]]
    """Each part that differs, as it was and as it is."""
    removed: Rows = field(default_factory=Rows)
    added: Rows = field(default_factory=Rows)
    """An updated row is both removed and added."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Object:
    parts: Parts
    entry: Entry | None = None
    """A table's."""
    columns: Sequence[str] = ()
    facts: TableFacts | None = None


def changes_between(start: Sandbox, end: Sandbox) -> list[Change]:
    """This adds a schema to `end`, which is good for nothing else afterwards."""
    before, after, changes = dict(_objects(start)), dict(_objects(end)), []
    for name, kind in sorted({*before, *after}):
        old, new = before.get((name, kind)), after.get((name, kind))
        was, now = old.parts if old else {}, new.parts if new else {}
        differing = {part: (was.get(part), now.get(part)) for part in {**was, **now} if was.get(part) != now.get(part)}
        change = Change(name, kind, "changed" if old and new else "created" if new else "dropped", differing)
        if old and new and old.facts:
            change.warnings += _lost_history(old.facts, new.facts)
        if kind == "table" and not (old and new and old.facts == new.facts):
            try:
                _compare_rows(change, end, old, new)
            except StatementError as error:
                change.warnings.append(f"Its rows could not be compared. {render_error(str(error))}")
        if change != Change(name, kind, "changed", {}):
            changes.append(change)
    return changes


def _objects(sandbox: Sandbox) -> Iterator[tuple[tuple[str, str], _Object]]:
    for schema in sandbox.catalog.schemas():
        parts = {"comment": schema.description(), "properties": schema.properties().mkString(", ")}
        yield (f"{CATALOG}.{schema.name()}", "schema"), _Object(_filled(parts))
    for entry in sandbox.catalog.entries():
        name, table = f"{CATALOG}.{entry.schema}.{entry.name}", listed(entry)
        if entry.location is None:
            yield (name, "view"), _Object(_filled({"query": (table.query or "").strip(), "comment": table.comment}))
            continue
        facts = log.facts(name) if entry.delta and (log := DeltaLog(entry.location)).metadata else None
        parts = {f"column {column.name}": _column(column, facts) for column in table.columns}
        parts |= {f"constraint {key.name}": key.definition for key in table.keys}
        parts |= {"comment": table.comment, "format": None if entry.delta else table.format}
        parts |= {"partitioning": ", ".join(table.partitioned_by), "clustering": ", ".join(table.clustered_by)}
        properties = {f"property {key}": value for key, value in (facts.properties if facts else {}).items()}
        columns = [column.name for column in table.columns]
        yield (name, "table"), _Object(_filled(parts) | properties, entry, columns, facts)


def _filled(parts: Mapping[str, str | None]) -> dict[str, str]:
    return {part: value for part, value in parts.items() if value}


def _column(column: Column, facts: TableFacts | None) -> str:
    words = [column.type] if column.nullable else [column.type, "NOT NULL"]
    for own in facts.definitions if facts else ():
        if own.name == column.name:
            notes = {**own.metadata, "comment": own.comment}
            words += [f"{key}={value!r}" for key, value in notes.items() if value is not None]
    return " ".join(words)


def _lost_history(before: TableFacts, after: TableFacts | None) -> list[str]:
    kept = {commit.version: commit for commit in after.commits} if after else {}
    lost = [own.version for own in before.commits if own.readable and kept.get(own.version) != own]
    if after is None or after.first_id != before.first_id:
        return ["It is another table than the original, and lacks its history."]
    if lost:
        return [f"Time travel is lost to {len(lost)} of the versions that it had, up to version {lost[-1]}."]
    return []


def _compare_rows(change: Change, end: Sandbox, old: _Object | None, new: _Object | None) -> None:
    """On the columns that the table has now, where one that it lacked before was NULL."""
    shown = new or old
    assert shown is not None
    sides = []
    if old and old.entry and old.entry.location:
        had = {name.lower(): name for name in old.columns}
        if new:
            now = [had[name.lower()] for name in new.columns if name.lower() in had]
            if now != (order := [name for name in old.columns if name in now]):
                change.definition["column order"] = ", ".join(order), ", ".join(now)
        schema = f"before_{uuid.uuid4().hex}"
        end.catalog.add_schema(schema, old.entry.location.parent)
        end.catalog.add_delta_table(schema, old.entry.name, old.entry.location)
        cells = [f"{quoted(had[name.lower()])} AS {quoted(name)}" for name in shown.columns if name.lower() in had]
        sides.append(_as_json(cells, -1, f"{schema}.{quoted(old.entry.name)}"))
    if new and new.entry:
        sides.append(
            _as_json(list(map(quoted, new.columns)), 1, f"{quoted(new.entry.schema)}.{quoted(new.entry.name)}")
        )
    query = f"""
        SELECT n > 0, total, cells FROM (
          SELECT *, sum(abs(n)) OVER (PARTITION BY n > 0) AS total,
            row_number() OVER (PARTITION BY n > 0 ORDER BY cells) AS place
          FROM (SELECT cells, sum(n) AS n FROM ({" UNION ALL ".join(sides)}) GROUP BY cells) WHERE n != 0
        ) WHERE place <= {_EXAMPLES} ORDER BY place"""
    with closing(end.new_session()) as session:  # Without the agent's settings and temporary views.
        for is_added, total, cells in session.query(query, _TIMEOUT_S).rows:
            rows = change.added if is_added else change.removed
            rows.count = total
            rows.examples.append(cells)


def _as_json(cells: Sequence[str], sign: int, table: str) -> str:
    options = f"map('timestampFormat', '{_TIME}', 'timestampNTZFormat', '{_TIME}')"
    return f"SELECT to_json(struct({', '.join(cells)}), {options}) AS cells, {sign} AS n FROM {table}"
