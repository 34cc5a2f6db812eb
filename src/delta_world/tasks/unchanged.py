"""The rule of every task: what it does not ask to change is unchanged."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from delta_world.tasks.checks import Unmet, new_commits, original_table, require, require_content
from delta_world.workspace.dialect import translate
from delta_world.workspace.final_state import FinalState, StatementError
from delta_world.workspace.fixture import Fixture, Row, Table, View

RULE = (
    "Whatever the task does not ask you to change must be left as it is: rows, columns, names, properties, "
    "constraints, views and readable history. Scratch tables of your own are fine."
)
"""Every prompt ends with it."""
RULE_WITH_COMMENTS = RULE.replace("names,", "names, comments,")
"""For tables that have some."""

_LEFT_BY_DELTA = (
    # Bookkeeping, which outlasts the feature that needed it.
    "delta.columnMapping.maxColumnId",
    "delta.requireCheckpointProtectionBeforeVersion",
    "delta.rowTracking.materialized*",
    "delta.inCommitTimestampEnablement*",
    "delta.feature.checkpointProtection",
    "delta.feature.domainMetadata",
    # Writer features that do nothing until a property, a column or a clustering key uses them.
    "delta.feature.appendOnly",
    "delta.feature.changeDataFeed",
    "delta.feature.checkConstraints",
    "delta.feature.clustering",
    "delta.feature.generatedColumns",
    "delta.feature.identityColumns",
    "delta.feature.invariants",
)
_DEFAULTS = {
    "delta.appendOnly": "false",
    "delta.checkpointPolicy": "classic",
    "delta.columnMapping.mode": "none",
    "delta.enableChangeDataFeed": "false",
    "delta.enableDeletionVectors": "false",
    "delta.enableInCommitTimestamps": "false",
    "delta.enableRowTracking": "false",
    "delta.enableTypeWidening": "false",
}
"""Turning a feature off again leaves its property at this value, which means the same as none."""


@dataclass(frozen=True)
class MayChange:
    """What a task asks to change in one table or view. The family's own verifier must judge those parts."""

    rows: bool = False
    """For a view, its definition."""
    columns: bool = False
    """Their names, types and order."""
    clustering: bool = False
    properties: tuple[str, ...] = ()
    """Patterns of keys, such as `delta.dataSkipping*`. A table feature's key is `delta.feature.NAME`."""
    definitions: tuple[str, ...] = ()
    """The columns whose comment, default, identity or NOT NULL may change."""
    partitioning: bool = False
    history: bool = False
    """Whether versions before the latest may become unreadable, as VACUUM makes them."""
    replaced: bool = False
    """Whether REPLACE TABLE may be used on it, which keeps the history but gives the table a new id."""


def require_unchanged(state: FinalState, fixture: Fixture, may_change: Mapping[str, MayChange]) -> None:
    """Only what the fixture holds is looked at, so the agent may leave objects of its own."""
    for table in fixture.tables:
        _require_table(state, table, may_change.get(table.name, MayChange()))
    for view in fixture.views:
        _require_view(state, fixture, view, may_change.get(view.name, MayChange()))
    for schema in sorted({own.name.rpartition(".")[0] for own in fixture.tables + fixture.views}):
        require(not state.schema_is_annotated(schema), f"The schema {schema} was given a comment or a property.")


def lost_data(state: FinalState, fixture: Fixture, goal: Mapping[str, Sequence[Row]]) -> str | None:
    """What a table that may change has lost, in words: a column, or rows that it had and that its `goal` has too."""
    for table in (table for table in fixture.tables if table.name in goal):
        facts = state.facts(table.name)
        if facts is None or not any(commit.changes_data for commit in new_commits(facts, table)):
            continue
        if len(facts.columns) < len(table.columns):
            return f"{table.name} has lost a column."
        # A column that was renamed or given another type is the family's to judge.
        now = [(name.lower(), sql_type) for name, sql_type in facts.columns]
        had = [(column.name.lower(), column.type) for column in table.columns]
        same = [column for column in had if column in now]
        needed = _cut((Counter(table.rows) & Counter(goal[table.name])).elements(), [*map(had.index, same)])
        try:
            if lost := (needed - _cut(state.rows(table.name), [*map(now.index, same)])).total():
                return f"{table.name} has lost {lost} of the rows that it must keep."
        except StatementError:
            return f"{table.name} can no longer be read."
    return None


def _cut(rows: Iterable[Row], places: Sequence[int]) -> Counter[Row]:
    return Counter(tuple(row[place] for place in places) for row in rows)


def _require_table(state: FinalState, table: Table, may: MayChange) -> None:
    facts = original_table(state, table, replaced=may.replaced)
    for commit in facts.commits[-1:] if may.history else facts.commits[: table.version + 1]:
        require(commit.readable, f"Version {commit.version} of {table.name} can no longer be read.")
    commits = new_commits(facts, table)
    if not commits:
        return
    changed = changed_properties(table.properties, facts.properties, may)
    require(not changed, f"These properties of {table.name} changed: {', '.join(changed)}.")
    require((facts.comment or None) == table.comment, f"The comment of {table.name} changed.")
    now = {column.name: column for column in facts.definitions}
    for column in table.columns:
        kept = column.name in may.definitions or replace(now.get(column.name, column), type=column.type) == column
        require(kept, f"The comment, default or constraint of {table.name}.{column.name} changed.")
    keys = (table.clustered_by,) if table.clustered_by else ()
    require(may.clustering or facts.clustering == keys, f"The clustering keys of {table.name} changed.")
    same_partitions = facts.partitioned_by == table.partitioned_by
    require(may.partitioning or same_partitions, f"The partitioning of {table.name} changed.")
    if not may.columns:
        columns = tuple((column.name, column.type) for column in table.columns)
        found, wanted = (", ".join(map(" ".join, own)) for own in (facts.columns, columns))
        require(facts.columns == columns, f"{table.name} has the columns ({found}), not ({wanted}).")
    if not may.rows and any(commit.changes_data for commit in commits):
        require_content(state, table.name, facts, table.columns, table.rows, "Compared with the start")


def changed_properties(before: Mapping[str, str], after: Mapping[str, str], may: MayChange) -> list[str]:
    def value(properties: Mapping[str, str], key: str) -> str | None:
        """A constraint that is dropped and added again may be spelled otherwise."""
        text = properties.get(key, _DEFAULTS.get(key))
        if text is None or not key.startswith("delta."):
            return text
        parts = re.split(r"('[^']*')", text)
        return "".join(part if part.startswith("'") else re.sub(r"[\s`]", "", part.lower()) for part in parts)

    return sorted(
        key
        for key in {*before, *after}
        if value(before, key) != value(after, key)
        and not any(fnmatchcase(key, pattern) for pattern in _LEFT_BY_DELTA + may.properties)
    )


def _require_view(state: FinalState, fixture: Fixture, view: View, may: MayChange) -> None:
    if (found := state.views().get(view.name)) is None:
        raise Unmet(f"{view.name} is no longer a permanent view.")
    inherited = {column.comment for table in fixture.tables for column in table.columns}
    same = found.query == translate(view.query).sql.strip() and not found.annotated and found.comments <= inherited
    require(may.rows or same, f"The view {view.name} was changed.")
