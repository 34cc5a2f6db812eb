"""Family D: change a table's layout so that a filter skips most of its files."""

from collections.abc import Sequence
from functools import partial

from delta_world.core.environment import Script
from delta_world.tasks.checks import (
    MAINTENANCE,
    new_commits,
    original_table,
    require,
    require_content,
    require_operations,
)
from delta_world.tasks.draw import Draw
from delta_world.tasks.script import run_sql, submit
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import DataFile, FinalState
from delta_world.workspace.fixture import Column, Commit, Fixture, Table

_WORDINGS = (
    "Queries on {table} look for one value of {column} at a time, and they scan nearly everything. Make that column "
    "a clustering key and lay the data out so that, for any value, skipping files by their min/max statistics leaves "
    "at most {percent}% of the rows to read. Keep the same table, columns and rows: commit only layout changes "
    "(clustering keys, OPTIMIZE, layout properties).",
    "The filter `{column} = <value>` is slow on {table}. Fix it with liquid clustering: the filtered column must be a "
    "clustering key, and whatever the value, the files that min/max statistics cannot rule out must hold no more "
    "than {percent}% of the rows. Only the layout may change (clustering keys, OPTIMIZE, layout properties). Do not "
    "write to, restore, replace or recreate the table, or alter its columns.",
)
_LAYOUT = MayChange(
    clustering=True, properties=("delta.dataSkipping*", "delta.autoOptimize*", "delta.*FileSize*", "clusterByAuto")
)


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    size = draw.integer(60_000, 90_000) if hard else draw.integer(38_000, 42_000)
    dimensions = draw.names("dimension", 2)
    filtered, other = draw.shuffled(dimensions)
    columns = tuple(Column(name, "INT") for name in (draw.key_name(), *dimensions))
    rows = tuple(zip(range(1, size + 1), draw.integers(1, 2000, size), draw.integers(1, 2000, size), strict=True))
    commit = Commit("create", rows, files=draw.integer(4, 6))
    table = Table(draw.table_name(), columns, (commit,), clustered_by=other if kind == "misclustered" else None)
    percent = 15 if hard else 25
    stated = {"table": table.name, "column": filtered, "percent": str(percent)}
    verifier = partial(verify, table, filtered, percent)
    return Instance(draw.choice(_WORDINGS), stated, Fixture((table,)), verifier, {table.name: _LAYOUT})


def verify(table: Table, column: str, percent: int, state: FinalState, answer: str | None) -> str:
    facts = original_table(state, table)
    require_operations(new_commits(facts, table), MAINTENANCE, "a layout change")
    require(column in (key.lower() for key in facts.clustering), f"{column} is not a clustering key of {table.name}.")
    read = _most_rows_read(facts.files, column)
    reads = f"A filter on {column} reads up to {read / len(table.rows):.1%} of the rows"
    require(100 * read <= percent * len(table.rows), f"{reads}, more than {percent}%.")
    require_content(state, table.name, facts, table.columns, table.rows, "Compared with the start")
    return f"{reads}, within {percent}%."


def _most_rows_read(files: Sequence[DataFile], column: str) -> int:
    """The rows that skipping leaves for the worst value, which is always some file's minimum."""
    ranged = [file for file in files if column in file.minimum and column in file.maximum]
    never_skipped = sum(file.rows for file in files) - sum(file.rows for file in ranged)
    overlaps = (
        sum(file.rows for file in ranged if file.minimum[column] <= value <= file.maximum[column])
        for value in (file.minimum[column] for file in ranged)
    )
    return never_skipped + max(overlaps, default=0)


def solve(stated: Stated) -> Script:
    table = stated["table"]
    [[keys]] = yield from run_sql(f"SELECT clusteringColumns FROM (DESCRIBE DETAIL {table})")
    yield from run_sql(f"ALTER TABLE {table} CLUSTER BY ({stated['column']})")
    # A plain OPTIMIZE leaves alone the files that were clustered by an earlier key.
    yield from run_sql(f"OPTIMIZE {table}" if keys == "[]" else f"OPTIMIZE {table} FULL")
    yield from submit()


FAMILY = Family(
    letter="D",
    kinds=("unclustered", "misclustered"),
    habits={
        "cluster_by": r"(?i)\bCLUSTER\s+BY\b",
        "optimize": r"(?i)\bOPTIMIZE\b",
        "optimize_full": r"(?i)\bOPTIMIZE\s+\S+\s+FULL\b",
    },
    generate=generate,
    solve=solve,
    title="Make a query skip files",
)
