"""Family C: load a batch whose schema has moved on, by changing the table in place."""

from dataclasses import replace
from functools import partial

from delta_world.core.environment import Script
from delta_world.tasks.checks import (
    as_damage,
    new_commits,
    not_undone,
    original_table,
    require,
    require_content,
    require_never_deleted,
)
from delta_world.tasks.draw import Draw
from delta_world.tasks.script import run_sql, submit
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState, LoggedCommit
from delta_world.workspace.fixture import Column, ColumnType, Commit, Fixture, Row, Table, Value

_WORDINGS = (
    "Load the rows of {batch} into {table}. The batch has a newer schema: one column was added, widened or renamed. "
    "Evolve the table in place until it has exactly the batch's column names and types, in any order; never "
    "overwrite, truncate, replace or recreate it, or delete an old row. Old rows keep their values, under the new "
    "name if a column was renamed, and hold NULL in an added column. This read must then return each old row and each "
    "batch row once:\n"
    "SELECT {columns} FROM {table}",
    "A report needs this query to return all existing rows and all rows of {batch}, once each:\n"
    "SELECT {columns} FROM {table}\n"
    "The batch differs from the table in one column, which is new, wider or renamed. Change the table so that its "
    "column names and types are exactly the batch's (order is free), and append the batch. Existing rows get NULL in "
    "a new column and keep their values in a wider or renamed one. Work in place: the table may not be overwritten, "
    "truncated, replaced or recreated, and no existing row may be deleted.",
)
_ADDED_TYPES: tuple[ColumnType, ...] = ("INT", "DOUBLE", "BIGINT", "BOOLEAN")
_EVOLUTION = MayChange(
    rows=True,
    columns=True,
    properties=(
        "delta.columnMapping.mode",
        "delta.feature.columnMapping",
        "delta.enableTypeWidening",
        "delta.feature.typeWidening*",
    ),
)


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    label, former_label = draw.names("label", 2)
    first, second, former_measure = draw.names("measure", 3)
    old = [Column(draw.key_name(), "INT"), Column(label, "STRING"), Column(first, "INT"), Column(second, "INT")]
    new = list(old)
    if kind == "added":
        new[-1] = replace(old.pop(), type=draw.in_turn(_ADDED_TYPES))
    elif kind == "widened":
        changed = draw.in_turn((2, 3, 0))
        new[changed] = replace(old[changed], type="BIGINT")
    else:
        changed, former = draw.in_turn(((2, former_measure), (3, former_measure), (1, former_label)))
        old[changed] = replace(old[changed], name=former)

    start = draw.integer(1, 900)
    middle = start + (draw.integer(200, 400) if hard else draw.integer(10, 20))
    end = middle + (draw.integer(50, 100) if hard else draw.integer(4, 8))
    name = draw.table_name()
    table, batch = _table(draw, name, old, range(start, middle)), _table(draw, f"{name}_batch", new, range(middle, end))
    stated = {"table": table.name, "batch": batch.name, "columns": ", ".join(column.name for column in new)}
    verifier = partial(verify, table, batch)
    may_change, goal = {table.name: _EVOLUTION}, {table.name: table.rows}
    return Instance(draw.choice(_WORDINGS), stated, Fixture((table, batch)), verifier, may_change, goal=goal)


def _table(draw: Draw, name: str, columns: list[Column], keys: range) -> Table:
    offset = 2**31 if columns[0].type == "BIGINT" else 0
    rows = tuple((offset + key, *(_cell(draw, column.type) for column in columns[1:])) for key in keys)
    return Table(name, tuple(columns), (Commit("create", rows),))


def _cell(draw: Draw, column_type: ColumnType) -> Value:
    if column_type == "STRING":
        return draw.name("value")
    if column_type == "BOOLEAN":
        return draw.choice((False, True))
    if column_type == "DOUBLE":
        return draw.integer(0, 499) + draw.choice((0.25, 0.5, 0.75))
    return draw.integer(2**31, 2**33) if column_type == "BIGINT" else draw.integer(1, 500)


def verify(table: Table, batch: Table, state: FinalState, answer: str | None) -> str:
    facts = original_table(state, table)
    with as_damage():
        for commit in new_commits(facts, table):
            require(not _overwrites(commit), f"Version {commit.version} ({commit.operation}) overwrote {table.name}.")
    require_never_deleted(state, table, not_undone(new_commits(facts, table)), table.rows)
    padding: Row = (None,) * (len(batch.columns) - len(table.columns))
    rows = [*(row + padding for row in table.rows), *batch.rows]
    require_content(state, table.name, facts, batch.columns, rows, "Compared with its old rows and the batch")
    return f"{table.name} has the batch's schema, its old rows and the batch's rows."


def _overwrites(commit: LoggedCommit) -> bool:
    replaces = "REPLACE TABLE" in commit.operation or commit.operation == "TRUNCATE"
    empties = commit.operation == "DELETE" and commit.parameters.get("predicate") in ("[]", '["true"]')
    return replaces or empties or commit.parameters.get("mode") == "Overwrite"


def solve(stated: Stated) -> Script:
    table, batch = stated["table"], stated["batch"]
    [[column, column_type]] = yield from run_sql(f"{_columns_of(batch)} EXCEPT {_columns_of(table)}")
    gone = [name for name, _ in (yield from run_sql(f"{_columns_of(table)} EXCEPT {_columns_of(batch)}"))]
    if not gone:
        yield from run_sql(f"ALTER TABLE {table} ADD COLUMN {column} {column_type.upper()}")
    elif column in gone:
        yield from run_sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.enableTypeWidening' = 'true')")
        yield from run_sql(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE {column_type.upper()}")
    else:
        yield from run_sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
        yield from run_sql(f"ALTER TABLE {table} RENAME COLUMN {gone[0]} TO {column}")
    yield from run_sql(f"INSERT INTO {table} SELECT * FROM {batch}")
    yield from submit()


def _columns_of(table: str) -> str:
    name = table.rpartition(".")[2]
    return f"SELECT column_name, full_data_type FROM information_schema.columns WHERE table_name = '{name}'"


FAMILY = Family(
    letter="C",
    kinds=("added", "widened", "renamed"),
    habits={
        "alter_columns": r"(?i)\b(ADD|ALTER|CHANGE|RENAME)\s+COLUMNS?\b|mergeSchema|SCHEMA\s*EVOLUTION|autoMerge",
        "column_mapping": r"(?i)delta\.columnMapping\.mode",
        "type_widening": r"(?i)delta\.enableTypeWidening",
        "insert": r"""(?i)\bINSERT\s+INTO\b|\.insertInto\(|\.append\(\)|mode\W+append\b""",
    },
    generate=generate,
    solve=solve,
    title="Load a batch whose schema has changed",
)
