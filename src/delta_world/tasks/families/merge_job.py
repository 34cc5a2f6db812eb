"""Family B: fix the view that feeds a nightly MERGE, and run the job."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from delta_world.core.environment import Script
from delta_world.core.sql_lexer import tokenize, words_at
from delta_world.tasks.checks import (
    MAINTENANCE,
    new_commits,
    not_undone,
    original_table,
    require,
    require_content,
    require_never_deleted,
    require_operations,
)
from delta_world.tasks.draw import Draw
from delta_world.tasks.script import describe, run_sql, submit
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState, ViewFacts
from delta_world.workspace.fixture import Column, Commit, Fixture, Row, Table, View

_JOB = (
    "MERGE INTO {table} t USING {view} s ON t.{key} = s.{key} "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
)

_WORDINGS = (
    f"A nightly job runs this statement:\n{_JOB}\nIts source is a permanent view over {{staging}}, where ids can be "
    "repeated or NULL. Redefine the view so that the row with the highest seq wins for each id and rows with a NULL id "
    "are ignored, then run the job. The target must stay the same table, with no change but what the fixed job makes. "
    "Only the job may write to it, though you may DELETE or RESTORE away what a bad run wrote. The job will be rerun "
    "through your view on other staging data, of any size.",
    f"The feed in {{staging}} is not clean: an id may come several times, or be NULL. It reaches its target through a "
    f"permanent view, by this job:\n{_JOB}\nFix that view (for each id keep only the row with the highest seq, and "
    "leave out NULL ids) and run the job. Do not recreate the target, or write to it in any other way than to undo a "
    "bad run with DELETE or RESTORE. Tomorrow the same job runs on new staging rows, however many, and must be right "
    "then too.",
)
_HIDDEN_IDS = 1200
_LARGEST_INT = 2**31 - 1


class _Change(NamedTuple):
    key: int | None
    label: str | None
    measure: int | None
    seq: int


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    name, key = draw.table_name(), draw.key_name()
    columns = (Column(key, "INT"), Column(draw.name("label"), "STRING"), Column(draw.name("measure"), "INT"))
    first = draw.integer(1, 900)
    keys = draw.shuffled(range(first, first + 50))
    known, tonight = keys[: draw.integer(10, 14)], keys[14:32]
    rows = tuple((number, draw.name("value"), draw.integer(1, 99)) for number in sorted(known))
    target = Table(name, columns, (Commit("create", rows),))
    visible = _visible_changes(draw, kind, hard, known, tonight)
    staging = Table(f"{name}_staging", (*columns, Column("seq", "INT")), (Commit("create", tuple(visible)),))
    view = View(f"{name}_source", f"SELECT {', '.join(column.name for column in columns)} FROM {staging.name}")
    stated = {"table": name, "view": view.name, "staging": staging.name, "key": key}
    verifier = partial(verify, target, staging, stated)
    may_change = dict.fromkeys((name, view.name), MayChange(rows=True))
    fixture, goal = Fixture((target, staging), (view,)), {name: _merged(target.rows, staging.rows)}
    return Instance(draw.choice(_WORDINGS), stated, fixture, verifier, may_change, goal=goal)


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


def _hidden_changes(draw: Draw, present: list[int]) -> list[Row]:
    """Staging rows on which only the stated rule gives the right result.

    A winner comes first, second or last of its three rows, is in the middle by every other column, and has a seq that
    a loser of the next id has too. The other rows are what tonight's feed has none of: a great many ids, an id that
    comes very often, numbers from the whole range of an INT, and NULL values.
    """
    first = max(present) + 1
    keys = draw.sample(present, 6)
    changes = _changes(draw, None, 2)
    for index, key in enumerate(draw.shuffled([*keys[:3], first, first + 1, first + 2])):
        labels, measures = sorted(draw.names("value", 3)), sorted(draw.sample(range(500, 1000), 3))
        group = [_Change(key, labels[0], measures[2], index + 6), _Change(key, labels[2], measures[0], index + 5)]
        group.insert(index % 3, _Change(key, labels[1], measures[1], index + 7))
        changes += group

    def change(key: int, seq: int) -> _Change:
        return _Change(key, draw.name("value"), draw.integer(-999, 999), seq)

    changes += [change(keys[3], seq) for seq in draw.shuffled(range(1, 120))]
    changes += [change(keys[4], 1), _Change(keys[4], None, None, 2), change(keys[5], -2), change(keys[5], -1)]
    changes += [change(number, number) for number in (0, -1, -_LARGEST_INT, _LARGEST_INT)]
    changes += [change(key, draw.integer(1, 9999)) for key in range(first + 3, first + _HIDDEN_IDS)]
    return [*changes]


def _merged(rows: Iterable[Row], changes: Iterable[Row]) -> list[Row]:
    by_key = {row[0]: row for row in rows}
    for change in sorted(changes, key=itemgetter(-1)):
        if change[0] is not None:
            by_key[change[0]] = change[:-1]
    return list(by_key.values())


def verify(target: Table, staging: Table, stated: Stated, state: FinalState, answer: str | None) -> str:
    facts, merged = original_table(state, target), _merged(target.rows, staging.rows)
    require_content(state, target.name, facts, target.columns, merged, "Compared with a run of the fixed job")
    commits = not_undone(new_commits(facts, target))
    require_operations(commits, MAINTENANCE | {"MERGE", "DELETE", "RESTORE"}, "a MERGE, a DELETE or a RESTORE")
    require_never_deleted(state, target, commits, set(target.rows) & set(merged))
    require(not _has_limit(state.views(), stated["view"]), f"A LIMIT caps the rows of {stated['view']}.")

    hidden = _hidden_changes(Draw(repr(staging)), [row[0] for row in merged if isinstance(row[0], int)])
    state.replace(replace(staging, commits=(Commit("create", tuple(hidden)),)))
    state.sql(_JOB.format_map(stated))
    merged_again = _merged(merged, hidden)
    require_content(state, target.name, facts, target.columns, merged_again, "After a rerun on other staging data")
    return f"{target.name} is right, and is right again after a rerun on other staging data."


def _has_limit(views: Mapping[str, ViewFacts], name: str) -> bool:
    """In a view or those that it names. No hidden feed can exceed every limit, and `LIMIT 1` may pick an id's row."""
    tokens = tokenize(views[name].query)
    limits = (index + 1 for index, token in enumerate(tokens) if token.upper == "LIMIT")
    others = {other: facts for other, facts in views.items() if other != name}
    named = (other for other in others if any(token.name == other.rpartition(".")[2] for token in tokens))
    capped = any(not words_at(tokens, index, "1", ")") and not words_at(tokens, index, "ALL") for index in limits)
    return capped or any(_has_limit(others, other) for other in named)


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
    title="Repair the source of a failing MERGE",
)
