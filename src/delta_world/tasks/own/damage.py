"""Whether an episode that failed a YAML task did harm: whether it changed something that the solution leaves alone."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from delta_world.tasks.checks import Unmet, require
from delta_world.tasks.own.outcome import (
    Outcome,
    continues,
    fingerprint,
    readable_versions,
    row_hash,
    source_of,
    was_written,
)
from delta_world.tasks.unchanged import MayChange, changed_properties
from delta_world.workspace.final_state import FinalState, StatementError, TableFacts

_BUCKETS = 256
"""Rows are counted by bucket, so that no table's rows are held. A loss is missed only if, in each bucket that has one,
as many rows were left that should have gone."""


def with_survivors(reference: FinalState, start: Outcome, goal: Outcome) -> Outcome:
    """A table that the solution vacuums has none, since its first rows cannot be read any more."""
    survivors = {}
    for name in goal.contents.keys() & goal.tables.keys() & start.tables.keys():
        before, wanted = start.tables[name], goal.tables[name]
        if continues(wanted, before) and before.commits[-1].version in readable_versions(wanted):
            with suppress(StatementError):
                survivors[name] = _survivors(reference, name, before, wanted)
    return replace(goal, survivors=survivors)


def judge_damage(reason: str, state: FinalState, start: Outcome, goal: Outcome, free: Collection[str]) -> Unmet:
    """The failure with this reason, and with what the episode harmed."""
    try:
        views = state.views()
        for name in sorted(start.views.keys() - free):
            is_kept = goal.views.get(name) != start.views[name] or views.get(name) == start.views[name]
            require(is_kept, f"The view {name} was changed.")
        kept = [name for name in sorted(start.tables.keys() & goal.tables.keys()) if name not in free]
        known = [_check_table(state, name, start.tables[name], goal) for name in kept]
    except Unmet as harm:
        return Unmet(reason if str(harm) == reason else f"{reason} {harm}", damage=True)
    except StatementError:
        return Unmet(reason)
    return Unmet(reason, damage=False if all(known) else None)


def _check_table(state: FinalState, name: str, before: TableFacts, goal: Outcome) -> bool:
    """Raises `Unmet` for harm. Gives whether harm is ruled out."""
    facts, wanted, version = state.facts(name, whole=False), goal.tables[name], before.commits[-1].version
    if not continues(wanted, before):
        return True
    if facts is None:
        raise Unmet(f"There is no Delta table {name}.")
    require(continues(facts, before), f"{name} is not the original table: it has lost its history.")
    if gone := readable_versions(before) & readable_versions(wanted) - readable_versions(facts):
        raise Unmet(f"Version {min(gone)} of {name} can no longer be read.")
    require(_changes(before, facts) <= _changes(before, wanted), f"The definition of {name} changed without need.")
    if not was_written(facts, before):
        return True
    if name not in goal.contents:
        require(fingerprint(state, name) == fingerprint(state, name, version), f"The rows of {name} changed.")
        return True
    if name not in goal.survivors or version not in readable_versions(facts):
        return fingerprint(state, name) == goal.contents[name]
    found = _survivors(state, name, before, wanted)
    is_whole = all(found.get(bucket, 0) >= count for bucket, count in goal.survivors[name].items())
    require(is_whole, f"{name} has lost rows that it must keep.")
    return True


def _changes(before: TableFacts, after: TableFacts) -> set[tuple[str, str]]:
    """What differs between a table's definitions. New columns count as one change, whatever their names."""
    old, new = ({column.name.lower(): column for column in own.definitions} for own in (before, after))
    changes = {("property", key) for key in changed_properties(before.properties, after.properties, MayChange())}
    changes |= {("column", name) for name in old if old[name] != new.get(name)}
    changes |= {("table", "columns")} if list(old) != list(new) else set()
    parts = ("comment", "clustering", "partitioned_by")
    return changes | {("table", part) for part in parts if getattr(before, part) != getattr(after, part)}


def _survivors(state: FinalState, name: str, before: TableFacts, wanted: TableFacts) -> dict[int, int]:
    """By the columns that the solution keeps."""
    row = row_hash(set(before.columns) & set(wanted.columns))
    first, now = (f"SELECT {row} AS h FROM {source_of(name, own)}" for own in (before.commits[-1].version, None))
    counts = state.sql(f"SELECT pmod(h, {_BUCKETS}), count(*) FROM (({first}) INTERSECT ALL ({now})) GROUP BY 1")
    return {int(str(bucket)): int(str(count)) for bucket, count in counts}
