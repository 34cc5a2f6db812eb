"""The checks that verifiers are written in. Each raises `Unmet` with a reason for a person."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from delta_world.workspace.final_state import FinalState, LoggedCommit, TableFacts
from delta_world.workspace.fixture import Column, Row, Table

MAINTENANCE = frozenset(
    {
        "OPTIMIZE",
        "REORG",
        "VACUUM START",
        "VACUUM END",
        "COMPUTE STATS",
        "SET TBLPROPERTIES",
        "UNSET TBLPROPERTIES",
        "UPGRADE PROTOCOL",
        "DROP FEATURE",
        "ROW TRACKING BACKFILL",
        "ROW TRACKING UNBACKFILL",
        "REMOVE COLUMN MAPPING",
    }
)
"""The operations, as Delta logs them, that leave a table's rows and columns as they are."""


class Unmet(Exception):
    """The episode did not do what its prompt asks. The message is the verdict's reason."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unmet(reason)


def original_table(state: FinalState, table: Table) -> TableFacts:
    """Give the facts of a table that must still be the one that the episode started with."""
    facts = state.facts(table.name)
    if facts is None:
        raise Unmet(f"{table.name} is no longer a Delta table.")
    require(facts.original, f"{table.name} is not the original table: its table id changed.")
    return facts


def new_commits(facts: TableFacts, table: Table) -> list[LoggedCommit]:
    """The commits that the episode made."""
    return [commit for commit in facts.commits if commit.version > table.version]


def require_operations(commits: Iterable[LoggedCommit], allowed: Collection[str], in_words: str) -> None:
    for commit in commits:
        require(commit.operation in allowed, f"Version {commit.version} is {commit.operation}, not {in_words}.")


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
