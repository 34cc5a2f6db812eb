"""What some statements left, in a form that can be compared without holding any table's rows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from delta_world.tasks.checks import Unmet, require
from delta_world.tasks.unchanged import MayChange, changed_properties
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.final_state import FinalState, TableFacts, ViewFacts
from delta_world.workspace.fixture import Row


@dataclass(frozen=True)
class Outcome:
    tables: Mapping[str, TableFacts]
    views: Mapping[str, ViewFacts]
    contents: Mapping[str, Row]
    """Of the tables and views that differ from the start: `fingerprint`'s count and hash."""
    survivors: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """Of those tables: how many of the start's rows are still there, by a bucket of the row's hash."""


def outcome_of(state: FinalState, start: Outcome | None = None) -> Outcome:
    tables = {name: facts for name in state.tables() if (facts := state.facts(name, whole=False))}
    views, changed = state.views(), []
    if start is not None:
        # One that set-up statements made cannot be told from a look-alike but by its rows.
        made = {name for name, facts in start.tables.items() if not facts.first_id}
        changed += [
            name for name, facts in tables.items() if name in made or was_written(facts, start.tables.get(name))
        ]
        changed += [name for name, view in views.items() if view != start.views.get(name)]
    return Outcome(tables, views, {name: fingerprint(state, name) for name in changed})


def was_written(facts: TableFacts, before: TableFacts | None) -> bool:
    if before is None or not continues(facts, before):
        return True
    return any(commit.changes_data for commit in facts.commits if commit.version > before.commits[-1].version)


def fingerprint(state: FinalState, name: str, version: int | None = None) -> Row:
    """The number of rows, and a hash that the order of rows and columns does not change, nor a sum's last digits."""
    source = source_of(name, version)
    row = row_hash((str(column), str(kind)) for column, kind, *_ in state.sql(f"DESCRIBE QUERY SELECT * FROM {source}"))
    return state.sql(f"SELECT count(*), sum(CAST({row} AS DECIMAL(38, 0))) FROM {source}")[0]


def source_of(name: str, version: int | None = None) -> str:
    return ".".join(map(quoted, name.split("."))) + ("" if version is None else f" VERSION AS OF {version}")


def row_hash(columns: Iterable[tuple[str, str]]) -> str:
    """SQL for the hash of a row, given each column's name and type."""
    cells: list[str] = []
    for column, kind in sorted(columns, key=lambda pair: pair[0].lower()):
        cell = quoted(column)
        if kind.lower() in ("double", "float"):
            cell = f"format_string('%.11e', {cell} + 0.0D)"
        elif kind.lower().startswith("map<"):
            cell = f"array_sort(transform(map_entries({cell}), entry -> to_json(entry)))"
        cells.append(f"{cell} AS c{len(cells)}")
    return f"xxhash64(to_json(struct({', '.join(cells)}), map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')))"


def require_same(state: FinalState, start: Outcome, goal: Outcome, free: Collection[str]) -> None:
    """Require all that the goal has, but for the `free` tables and views. The agent may leave others of its own."""
    views, present = state.views(), {*state.tables(), *state.views()}
    for name in sorted({*start.tables, *start.views} - {*goal.tables, *goal.views, *free}):
        require(name not in present, f"{name} is still there.")
    for name in sorted(goal.tables.keys() - free):
        _require_table(state, name, start.tables.get(name), goal)
    for name in sorted(goal.views.keys() - free):
        require(name in views, f"There is no view {name}.")
        if name in goal.contents:
            require(views[name].columns == goal.views[name].columns, f"The view {name} has the wrong columns.")
            _require_content(name, fingerprint(state, name), goal.contents[name])
        else:
            require(views[name] == goal.views[name], f"The view {name} was changed.")


def _require_table(state: FinalState, name: str, before: TableFacts | None, goal: Outcome) -> None:
    facts, wanted = state.facts(name, whole=False), goal.tables[name]
    if facts is None:
        raise Unmet(f"There is no Delta table {name}.")
    if before is not None and continues(wanted, before):
        require(continues(facts, before), f"{name} is not the original table: it has lost its history.")
        readable, kept = readable_versions(facts), readable_versions(wanted)
        for version in sorted(readable_versions(before)):
            if version in kept:
                require(version in readable, f"Version {version} of {name} can no longer be read.")
            else:
                require(version not in readable, f"Version {version} of {name} can still be read.")
    found, columns = ([f"{column.lower()} {kind}" for column, kind in own.columns] for own in (facts, wanted))
    in_order = before is not None and before.columns == wanted.columns
    same_columns = found == columns if in_order else sorted(found) == sorted(columns)
    require(same_columns, f"{name} has the columns ({', '.join(found)}), not ({', '.join(columns)}).")
    notes, right = (
        {c.name.lower(): (c.comment, c.nullable, c.metadata) for c in own.definitions} for own in (facts, wanted)
    )
    for column in right:
        require(notes[column] == right[column], f"{name}.{column} has the wrong comment, default or constraint.")
    differing = changed_properties(wanted.properties, facts.properties, MayChange())
    require(not differing, f"These properties of {name} are wrong: {', '.join(differing)}.")
    for part in ("comment", "clustering", "partitioned_by"):
        require(getattr(facts, part) == getattr(wanted, part), f"{name} has the wrong {part.replace('ed_by', 'ing')}.")
    if name in goal.contents:
        _require_content(name, fingerprint(state, name), goal.contents[name])
    elif before is not None and was_written(facts, before):
        _require_content(name, fingerprint(state, name), fingerprint(state, name, before.commits[-1].version))


def _require_content(name: str, found: Row, wanted: Row) -> None:
    require(found[0] == wanted[0], f"{name} has {found[0]!s} rows, not {wanted[0]!s}.")
    require(found == wanted, f"{name} has the right number of rows, but not the right values.")


def continues(facts: TableFacts, before: TableFacts) -> bool:
    """Whether it is the same table. One that set-up statements made has a new id each time, so `before` has none."""
    if not before.first_id:
        return [c.operation for c in facts.commits[: len(before.commits)]] == [c.operation for c in before.commits]
    return facts.first_id == before.first_id


def readable_versions(facts: TableFacts) -> set[int]:
    return {commit.version for commit in facts.commits if commit.readable}
