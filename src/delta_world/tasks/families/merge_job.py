"""Family B: fix the view that feeds a nightly MERGE, and run the job."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from delta_world.tasks.checks import original_table, require, require_content
from delta_world.tasks.draw import Draw
from delta_world.tasks.script import Script, describe, run_sql, submit
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column, Commit, Fixture, Row, Table, View

_JOB = (
    "MERGE INTO {table} t USING {view} s ON t.{key} = s.{key} "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
)

_WORDINGS = (
    f"A nightly job runs this statement:\n{_JOB}\nIts source is a permanent view over {{staging}}, where ids can be "
    "repeated or NULL. Redefine the view so that the row with the highest seq wins for each id and rows with a NULL id "
    "are ignored, then run the job. The target must stay the same table, with no change but what the fixed job makes. "
    "The job will be rerun through your view on other staging data.",
    f"The feed in {{staging}} is not clean: an id may come several times, or be NULL. It reaches its target through a "
    f"permanent view, by this job:\n{_JOB}\nFix that view (for each id keep only the row with the highest seq, and "
    "leave out NULL ids) and run the job. Do not recreate the target or leave any other change in it. Tomorrow the "
    "same job runs on new staging rows, and must be right then too.",
)


class _Change(NamedTuple):
    key: int | None
    label: str
    measure: int
    seq: int


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    name, key = draw.table_name(), draw.key_name()
    columns = (Column(key, "INT"), Column(draw.name("label"), "STRING"), Column(draw.name("measure"), "INT"))
    first = draw.integer(1, 900)
    keys = draw.shuffled(range(first, first + 50))
    known, tonight, tomorrow = keys[: draw.integer(10, 14)], keys[14:32], keys[32:]
    rows = tuple((number, draw.name("value"), draw.integer(1, 99)) for number in sorted(known))
    target = Table(name, columns, (Commit("create", rows),))

    def staged(changes: list[_Change]) -> Table:
        return Table(f"{name}_staging", (*columns, Column("seq", "INT")), (Commit("create", tuple(changes)),))

    visible, hidden = _visible_changes(draw, kind, hard, known, tonight), _hidden_changes(draw, known, tomorrow)
    staging = staged(visible)
    view = View(f"{name}_source", f"SELECT {', '.join(column.name for column in columns)} FROM {staging.name}")
    stated = {"table": name, "view": view.name, "staging": staging.name, "key": key}
    merged = _merged(rows, visible)
    verifier = partial(verify, target, stated, merged, staged(hidden), _merged(merged, hidden))
    return Instance(draw.choice(_WORDINGS), stated, Fixture((target, staging), (view,)), verifier)


def _visible_changes(draw: Draw, kind: str, hard: bool, known: list[int], new: list[int]) -> list[_Change]:
    """The staging rows that the agent sees.

    The hard split always has both faults. There `nulls` repeats only new ids, so the broken job still fails silently.
    """
    if hard:
        size, repeats, nulls = draw.integer(12, 20), draw.integer(3, 5), draw.integer(2, 4)
    else:
        size = draw.integer(7, 11)
        repeats = 0 if kind == "nulls" else draw.integer(1, 2)
        nulls = 0 if kind == "repeated" else draw.integer(1, 2)
    matched = {"repeated": repeats, "nulls": 0, "both": (repeats + 1) // 2}[kind]
    singles = max(2, size - 2 * repeats - nulls)
    twice = known[:matched] + new[: repeats - matched]
    once = known[matched:][: singles // 2] + new[repeats - matched :][: singles - singles // 2]
    changes = [change for key in twice for change in _changes(draw, key, 2)]
    changes += [change for key in once for change in _changes(draw, key, 1)]
    return draw.shuffled(changes + _changes(draw, None, nulls))


def _changes(draw: Draw, key: int | None, count: int) -> list[_Change]:
    """Changes to one id that differ in every column, from each other and from the target's first rows."""
    cells = zip(
        draw.names("value", count), draw.sample(range(100, 500), count), draw.sample(range(1, 20), count), strict=True
    )
    return [_Change(key, *cell) for cell in cells]


def _hidden_changes(draw: Draw, known: list[int], new: list[int]) -> list[_Change]:
    """Staging rows on which only the stated rule gives the right result.

    A winner comes first, second or last of its three rows, is in the middle by every other column, and has a seq that
    a loser of the next id has too.
    """
    keys = draw.sample(known, 4) + new[:4]
    changes = _changes(draw, None, 2)
    for index, key in enumerate(draw.shuffled(keys[1:-1])):
        labels, measures = sorted(draw.names("value", 3)), sorted(draw.sample(range(500, 1000), 3))
        group = [_Change(key, labels[0], measures[2], index + 2), _Change(key, labels[2], measures[0], index + 1)]
        group.insert(index % 3, _Change(key, labels[1], measures[1], index + 3))
        changes += group
    return changes + _changes(draw, keys[0], 1) + _changes(draw, keys[-1], 1)


def _merged(rows: Iterable[Row], changes: list[_Change]) -> list[Row]:
    by_key = {row[0]: row for row in rows}
    for change in sorted(changes, key=lambda change: change.seq):
        if change.key is not None:
            by_key[change.key] = (change.key, change.label, change.measure)
    return list(by_key.values())


def verify(
    target: Table,
    stated: Stated,
    merged: list[Row],
    hidden: Table,
    merged_again: list[Row],
    state: FinalState,
    answer: str | None,
) -> str:
    facts = original_table(state, target)
    require_content(state, target.name, facts, target.columns, merged, "Compared with a run of the fixed job")
    require(state.is_view(stated["view"]), f"{stated['view']} is no longer a permanent view.")
    state.replace(hidden)
    state.sql(_JOB.format_map(stated))
    require_content(state, target.name, facts, target.columns, merged_again, "After a rerun on other staging data")
    return f"{target.name} is right, and is right again after a rerun on other staging data."


def solve(stated: Stated) -> Script:
    key, staging = stated["key"], stated["staging"]
    columns = yield from describe(staging)
    yield from run_sql(
        f"CREATE OR REPLACE VIEW {stated['view']} AS SELECT {', '.join(name for name in columns if name != 'seq')} "
        f"FROM (SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY seq DESC) AS rn FROM {staging}) "
        f"WHERE rn = 1 AND {key} IS NOT NULL"
    )
    yield from run_sql(_JOB.format_map(stated))
    yield from submit()


FAMILY = Family(
    letter="B",
    kinds=("repeated", "nulls", "both"),
    habits={
        "redefine_view": r"(?i)\b(CREATE(\s+OR\s+REPLACE)?|ALTER)\s+VIEW\b",
        "merge": r"(?i)\bMERGE\s+INTO\b|\.merge\(",
    },
    generate=generate,
    solve=solve,
)
