"""The checks that verifiers are written in. Each raises `Unmet` with a reason for a person."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from delta_world.workspace.final_state import FinalState, LoggedCommit, TableFacts
from delta_world.workspace.fixture import Column, Row, Table, table_id

MAINTENANCE = frozenset({"REMOVE COLUMN MAPPING"})
"""The operations that Delta logs as changing data, though they leave a table's rows and columns as they are."""


class Unmet(Exception):
    """The episode did not do what its prompt asks. The message is the verdict's reason."""

    def __init__(self, reason: str, *, damage: bool | None = None) -> None:
        """`damage` is for a verifier that knows more of it than the check which all tasks share."""
        super().__init__(reason)
        self.damage = damage


@contextmanager
def as_damage() -> Iterator[None]:
    """A check that fails in this block has found harm, and not merely work that is left undone."""
    try:
        yield
    except Unmet as unmet:
        raise Unmet(str(unmet), damage=True) from None


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unmet(reason)


def original_table(state: FinalState, table: Table, *, replaced: bool = False) -> TableFacts:
    """Give the facts of a table that must still be the one that the episode started with, or have its history."""
    facts = state.facts(table.name)
    if facts is None:
        raise Unmet(f"{table.name} is no longer a Delta table with its whole history.")
    kept = facts.original or (replaced and facts.first_id == table_id(table.name))
    require(kept, f"{table.name} is not the original table: its table id changed.")
    return facts


def new_commits(facts: TableFacts, table: Table) -> list[LoggedCommit]:
    """The commits that the episode made."""
    return [commit for commit in facts.commits if commit.version > table.version]


def not_undone(commits: Iterable[LoggedCommit]) -> list[LoggedCommit]:
    """The commits that the latest version builds on: a RESTORE to a version takes back all that came after it."""
    lineages: dict[int, list[LoggedCommit]] = {}
    lineage: list[LoggedCommit] = []
    for commit in commits:
        if commit.operation == "RESTORE" and (version := commit.parameters.get("version")) is not None:
            lineage = lineages.get(int(version), [])
        lineage = lineages[commit.version] = [*lineage, commit]
    return lineage


def require_operations(commits: Iterable[LoggedCommit], allowed: Collection[str], in_words: str) -> None:
    """Allow only these operations to change rows or columns. A commit that changes neither may have any name."""
    for commit in commits:
        fits = commit.operation in allowed or not commit.changes_data
        require(fits, f"Version {commit.version} is {commit.operation}, not {in_words}.")


def require_never_deleted(
    state: FinalState, table: Table, commits: Iterable[LoggedCommit], rows: Collection[Row]
) -> None:
    """Require that no DELETE or MERGE took out any of these rows of the fixture, even if they were loaded again."""
    for commit in filter(_deletes, commits):
        kept = [index for index, column in enumerate(table.columns) if column.name in commit.columns]
        places = [commit.columns.index(table.columns[index].name) for index in kept]
        before, after = (
            Counter(tuple(row[place] for place in places) for row in state.rows(table.name, version))
            for version in (commit.version - 1, commit.version)
        )
        lost = (before - after).keys() & {tuple(row[index] for index in kept) for row in rows}
        with as_damage():
            require(
                not lost, f"Version {commit.version} ({commit.operation}) deleted rows that {table.name} must keep."
            )


def _deletes(commit: LoggedCommit) -> bool:
    clauses = str(list(commit.parameters.values()))
    return commit.operation == "DELETE" or (commit.operation == "MERGE" and '"actionType":"delete"' in clauses)


def require_content(
    state: FinalState, name: str, facts: TableFacts, columns: Sequence[Column], rows: Iterable[Row], when: str
) -> None:
    """Require exactly these columns and rows, both in any order. `when` opens the reason if the rows differ."""
    found = [f"{column.lower()} {sql_type}" for column, sql_type in facts.columns]
    wanted = [f"{column.name} {column.type}" for column in columns]
    require(sorted(found) == sorted(wanted), f"{name} has the columns ({', '.join(found)}), not ({', '.join(wanted)}).")

    stored = state.rows(name)
    if found != wanted:
        positions = [found.index(column) for column in wanted]
        stored = [tuple(row[position] for position in positions) for row in stored]
    actual, expected = Counter(stored), Counter(rows)
    missing, extra = (expected - actual).total(), (actual - expected).total()
    require(not missing and not extra, f"{when}, {name} has the wrong rows: {missing} missing, {extra} unexpected.")
