"""The steps that scripted solvers are written in."""

from collections.abc import Generator
from itertools import takewhile

from delta_world.core.environment import Call, Script
from delta_world.core.errors import InfrastructureError

__all__ = ["Script", "describe", "run_sql", "submit"]


def run_sql(query: str) -> Generator[Call, str, list[list[str]]]:
    """Run a statement, and give the cells of each row under the header."""
    observation = yield Call("run_sql", {"query": query})
    if observation.startswith("Error"):
        raise InfrastructureError(f"The scripted solver's statement failed: {query}\n{observation}")
    return [[cell.strip() for cell in line.split("|")] for line in observation.splitlines()[1:] if line != "(no rows)"]


def describe(table: str) -> Generator[Call, str, dict[str, str]]:
    """Give the SQL type of each of a table's columns, in their order."""
    rows = yield from run_sql(f"DESCRIBE {table}")
    columns = takewhile(lambda row: not row[0].startswith("#"), rows)  # Partition or clustering keys may follow.
    return {name: sql_type.upper() for name, sql_type, *_ in columns}


def submit(answer: str = "done") -> Script:
    yield Call("submit", {"answer": answer})
