"""Family A: find a bad commit in a table's history, and restore the version before it."""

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
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column, Commit, Fixture, Operation, Table

_Record = tuple[int, str, int]

_WRITES: tuple[Operation, ...] = ("append", "update", "overwrite", "delete", "merge")
_STATEMENTS = {"overwrite": "INSERT OVERWRITE", "delete": "DELETE", "merge": "MERGE"}

_WORDINGS = (
    "The job {job} ran a bad {statement} on {table}. The table's history gives each commit's job as userMetadata. "
    "Bring the table back to the version just before that commit, dropping any later writes too. It must stay the "
    "same table, and RESTORE is the only way you may change its data or columns.",
    "{table} was damaged when the job {job} ran a faulty {statement} (see userMetadata in the history). Roll it back "
    "to exactly what it held right before that commit; anything written since is to be discarded as well. Keep the "
    "same table, and change its data and columns with RESTORE only.",
    "Undo the {statement} that the job {job} ran by mistake on {table}, along with every write that came after it. "
    "Commits carry their job in userMetadata. Use RESTORE on the table itself: do not recreate it, and do not write "
    "to it or alter its columns in any other way.",
)


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    length = draw.integer(8, 10) if hard else draw.integer(5, 6)
    # Several commits have the bad one's operation, and each is as often the bad one: only its job gives it away.
    alike = sorted(draw.sample(range(1, length - 2), 5) if hard else draw.sample(range(1, length), 4))
    bad = draw.in_turn(alike)

    key = draw.key_name()
    columns = (Column(key, "INT"), Column(draw.name("label"), "STRING"), Column(draw.name("measure"), "INT"))
    jobs = draw.names("job", length)
    records = _new_records(draw, draw.integer(0, 900), draw.integer(12, 20))
    commits = [Commit("create", tuple(records), jobs[0])]
    for version in range(1, length):
        operation = draw.choice([write for write in _WRITES if (write == kind) == (version in alike)])
        records, predicate = _write(draw, operation, records, key)
        commits.append(Commit(operation, tuple(records), jobs[version], predicate))

    table = Table(draw.table_name(), columns, tuple(commits))
    stated = {"table": table.name, "job": jobs[bad], "statement": _STATEMENTS[kind]}
    goal = {table.name: commits[bad - 1].rows}
    return Instance(draw.choice(_WORDINGS), stated, Fixture((table,)), partial(verify, table, bad - 1), goal=goal)


def _new_records(draw: Draw, after: int, count: int) -> list[_Record]:
    return [(key, draw.name("value"), draw.integer(1, 500)) for key in range(after + 1, after + 1 + count)]


def _write(draw: Draw, operation: Operation, records: list[_Record], key: str) -> tuple[list[_Record], str]:
    """Give the rows after a write, and its predicate.

    Every write raises the lowest key, the highest key or a measure, and lowers none, so no two versions are equal.
    """
    cut = draw.integer(1, max(1, len(records) // 3))
    oldest, rest = records[:cut], records[cut:]
    raised = [(number, label, measure + draw.integer(1, 99)) for number, label, measure in oldest]
    new = _new_records(draw, records[-1][0], draw.integer(8, 14) if operation == "overwrite" else draw.integer(2, 5))
    touches_oldest = f"{key} <= {oldest[-1][0]}"
    return {
        "append": (records + new, ""),
        "overwrite": (new, ""),
        "delete": (rest, touches_oldest),
        "update": (raised + rest, touches_oldest),
        "merge": (raised + rest + new, f"t.{key} = s.{key}"),
    }[operation]


def verify(table: Table, good: int, state: FinalState, answer: str | None) -> str:
    facts = original_table(state, table)
    commits = new_commits(facts, table)
    require_operations(commits, MAINTENANCE | {"RESTORE"}, "a RESTORE or maintenance")
    require(any(commit.operation == "RESTORE" for commit in commits), f"{table.name} was never restored.")
    require_content(state, table.name, facts, table.columns, table.commits[good].rows, f"Compared with version {good}")
    return f"{table.name} is restored to version {good}."


def solve(stated: Stated) -> Script:
    table, job = stated["table"], stated["job"]
    [[bad]] = yield from run_sql(f"SELECT version FROM (DESCRIBE HISTORY {table}) WHERE userMetadata = '{job}'")
    yield from run_sql(f"RESTORE TABLE {table} TO VERSION AS OF {int(bad) - 1}")
    yield from submit()


FAMILY = Family(
    letter="A",
    kinds=tuple(_STATEMENTS),
    habits={
        "read_history": r"(?i)\bDESC(RIBE)?\s+HISTORY\b|\.history\(",
        "restore": r"(?i)\bRESTORE\s|\.restoreTo(Version|Timestamp)\(",
    },
    generate=generate,
    solve=solve,
    title="Undo a bad commit",
)
