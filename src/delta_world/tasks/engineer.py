"""The scripted solver of the task set `operations`: how it looks around, and the slips that it makes.

It knows only what the prompt states. Its choices are seeded by that, so they cannot give a cause away.
"""

import re
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from delta_world.core.environment import Call, Script
from delta_world.core.errors import InfrastructureError
from delta_world.tasks import script
from delta_world.tasks.draw import Draw
from delta_world.tasks.lakehouse import UNRELATED
from delta_world.tasks.lakehouse.domains import role_of
from delta_world.tasks.task import Stated
from delta_world.workspace.fixture import CATALOG

T = TypeVar("T")
Steps = Generator[Call, str, T]

_TABLE = re.compile(rf"\b{CATALOG}\.(?!information_schema)(\w+)\.(\w+)")
_GUESSES = {
    "key": "id",
    "day": "date",
    "time": "created_at",
    "amount": "amount",
    "region": "region",
    "status": "status",
}


@dataclass(frozen=True)
class Described:
    """In an f-string it is the table's full name, and `described["key"]` is the column whose comment says so."""

    name: str
    types: dict[str, str]
    """By column name, in the table's order. They are in lower case."""
    comments: dict[str, str]

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, role: str) -> str:
        return self.roles[role]

    @property
    def roles(self) -> dict[str, str]:
        return {role: name for name, comment in self.comments.items() if (role := role_of(comment))}


class Listed(NamedTuple):
    name: str
    is_view: bool
    comment: str


class Logged(NamedTuple):
    version: int
    operation: str
    job: str
    time: str
    """Empty unless it was asked for."""


class Engineer:
    def __init__(self, stated: Stated) -> None:
        self.stated = stated
        self.draw = Draw(repr(sorted(stated.items())))
        """For a choice between routes."""
        self._reads_before_slip = self.draw.integer(0, 11)
        self._guesses: dict[str, str] = {}
        self._listing: list[Listed] = []

    def query(self, sql: str) -> Steps[list[list[str]]]:
        """Read, and give each row's cells. In about a third of episodes, one read is first tried with a mistake."""
        self._reads_before_slip -= 1
        if self._reads_before_slip == -1 and (slips := self._slips(sql)):
            yield Call("run_sql", {"query": self.draw.choice(slips)})
        rows = yield from script.run_sql(sql)
        if any(row[0].endswith("omitted ...") for row in rows):
            raise InfrastructureError(f"The scripted solver's query has more rows than are shown: {sql}")
        return rows

    def value(self, sql: str) -> Steps[str]:
        return (yield from self.query(sql))[0][0]

    def run(self, sql: str) -> Steps[list[list[str]]]:
        """Write."""
        return (yield from script.run_sql(sql))

    def attempt(self, sql: str) -> Steps[str | None]:
        """Run what may well fail, and give its error."""
        observation = yield Call("run_sql", {"query": sql})
        return observation if observation.startswith("Error") else None

    def submit(self, answer: str = "done") -> Script:
        return script.submit(answer)

    def tables(self) -> Steps[list[Listed]]:
        """Every table and view but other teams', whose drawn comments may start like any other. It asks only once."""
        if not self._listing:
            source = self.draw.choice(["information_schema.tables", f"{CATALOG}.information_schema.tables"])
            rows = yield from self.query(f"SELECT table_schema, table_name, table_type, comment FROM {source}")
            listing = [Listed(f"{CATALOG}.{own[0]}.{own[1]}", own[2] == "VIEW", own[3]) for own in rows]
            self._listing = [own for own in listing if not own.comment.endswith(UNRELATED)]
        return self._listing

    def find(self, mention: str) -> Steps[str]:
        """The full name of a table that the prompt names, or that `Lakehouse.mention` describes."""
        if mention.startswith(f"{CATALOG}."):
            return mention
        about = mention.removeprefix("the table of ").lower()
        return next(own.name for own in (yield from self.tables()) if own.comment.lower().partition(",")[0] == about)

    def describe(self, mention: str) -> Steps[Described]:
        name = yield from self.find(mention)
        rows = yield from self.query(f"{self.draw.choice(['DESCRIBE', 'DESCRIBE TABLE'])} {name}")
        rows = rows[: next((n for n, row in enumerate(rows) if not row[0] or row[0].startswith("#")), len(rows))]
        table = Described(name, {row[0]: row[1] for row in rows}, {row[0]: row[2] for row in rows})
        for role, column in table.roles.items():
            if role in _GUESSES and _GUESSES[role] not in table.types:
                self._guesses[column] = _GUESSES[role]
        return table

    def history(self, table: object, *, times: bool = False) -> Steps[list[Logged]]:
        """Oldest first."""
        columns = "version, operation, userMetadata" + ", timestamp" * times
        rows = yield from self.query(f"SELECT {columns} FROM (DESCRIBE HISTORY {table}) ORDER BY version")
        return [Logged(int(row[0]), row[1], row[2], row[-1] if times else "") for row in rows]

    def properties(self, table: object) -> Steps[dict[str, str]]:
        return {row[0]: row[1] for row in (yield from self.query(f"SHOW TBLPROPERTIES {table}"))}

    def definition(self, name: object) -> Steps[str]:
        """The statement that would create a table or a view, on one line."""
        observation = yield Call("run_sql", {"query": f"SHOW CREATE TABLE {name}"})
        if observation.startswith("Error"):
            raise InfrastructureError(f"The scripted solver cannot read the definition of {name}: {observation}")
        return " ".join(observation.split()[1:])

    def _slips(self, sql: str) -> list[str]:
        """A table without its schema or with the wrong ending, a guessed column, or a forgotten GROUP BY."""
        slips = [
            _TABLE.sub(r"\2", sql, count=1),
            _TABLE.sub(lambda table: table[0][:-1] if table[0].endswith("s") else f"{table[0]}s", sql, count=1),
            re.sub(r" GROUP BY [\w, ]+$", "", sql),
            *(re.sub(rf"\b{column}\b", guess, sql) for column, guess in self._guesses.items()),
        ]
        return [slip for slip in slips if slip != sql]
