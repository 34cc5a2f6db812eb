"""The family that a YAML file stands for. An episode passes if it leaves the tables as the file's solution does."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path

from delta_world.core.environment import Call, Script
from delta_world.core.errors import UserError
from delta_world.tasks.checks import Unmet
from delta_world.tasks.draw import Draw
from delta_world.tasks.own.damage import judge_damage, with_survivors
from delta_world.tasks.own.outcome import Outcome, outcome_of, require_same
from delta_world.tasks.own.task_file import TaskFile, full_name, read_task_file
from delta_world.tasks.parameters import Parameters, Query, in_sql, in_text, rows_of, unknown_names
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.tasks.unchanged import RULE_WITH_COMMENTS
from delta_world.workspace.files import list_files
from delta_world.workspace.final_state import FinalState, StatementError
from delta_world.workspace.fixture import Fixture, SetUp, UserTable

KIND = "task"
_MOST_HASHED_BYTES = 64 * 2**20


def yaml_family(path: Path, name: str) -> Family:
    source = _Source(read_task_file(path))
    digest = hashlib.sha256(source.file.content + repr(list(map(_version, source.tables))).encode()).hexdigest()[:16]
    keys = source.file.keys
    solve = source.solve if keys.solution or not keys.checks else None
    return Family(name, (KIND,), {}, source.generate, solve, keys.title, digest=digest, parameters=source.query)


def _version(table: UserTable) -> str:
    """Where that is cheap it goes by content, since a copy, such as each pod's of a ConfigMap, has times of its own."""
    if table.path.is_dir():  # A Delta table changes only by adding and removing files, whose names are unique.
        return repr(sorted((name, own[0]) for name, own in list_files(table.path).items() if own))
    if table.path.stat().st_size <= _MOST_HASHED_BYTES:
        return hashlib.sha256(table.path.read_bytes()).hexdigest()
    return table.signature


class _Source:
    def __init__(self, file: TaskFile) -> None:
        self.file, self.tables = file, file.tables()
        try:
            self.free = frozenset(map(full_name, file.keys.may_change))
        except UserError as error:
            raise file.error(error, "may_change") from None
        self._reference = lru_cache(maxsize=256)(lambda values: _Reference(self, dict(values)))
        # Set-up statements that use a parameter cannot run before there is one.
        setup = tuple(step for step in self._setup({}) if not unknown_names(step.statement, {}))
        sql, fixture = file.keys.parameters, Fixture((), (), self.tables, setup)
        self.query = Query(sql, fixture, file.place("parameters")) if sql else None

    def generate(self, draw: Draw, kind: str, hard: bool) -> Instance:
        values = draw.in_turn(rows_of(draw.split, self.query.rows())) if self.query else {}
        for index, wording in enumerate(self.file.keys.prompt):
            if values and (unknown := unknown_names(wording, values)):
                fault = f"there is no parameter {{{unknown[0]}}}. The query gives {', '.join(values)}."
                raise self.file.error(fault, "prompt", index)
        prompt = in_text(draw.choice(self.file.keys.prompt), values).strip()
        stated = {
            f"{name} {form}": own[index] for name, own in values.items() for index, form in enumerate(("text", "sql"))
        }
        reference = self._reference(tuple((name, tuple(own)) for name, own in values.items()))
        fixture, wording = Fixture((), (), self.tables, self._setup(values)), re.sub(r"[{}]", r"\g<0>\g<0>", prompt)
        key = repr((stated, [table.signature for table in self.tables]))  # With the times, which a history shows.
        return Instance(wording, stated, fixture, reference.verify, rule=RULE_WITH_COMMENTS, key=key)

    def solve(self, stated: Stated) -> Script:
        names, keys = [key.removesuffix(" sql") for key in stated if key.endswith(" sql")], self.file.keys
        values = {name: (stated[f"{name} text"], stated[f"{name} sql"]) for name in names}
        for statement in keys.solution:
            yield Call("run_sql", {"query": in_sql(statement, values).strip()})
        answer = in_text(keys.answer or "done", values)
        if keys.answer_query:
            answer = (yield Call("run_sql", {"query": in_sql(keys.answer_query, values).strip()})).partition("\n")[2]
        yield Call("submit", {"answer": answer})

    def _setup(self, values: Parameters) -> tuple[SetUp, ...]:
        steps = enumerate(self.file.keys.setup)
        return tuple(SetUp(in_sql(statement, values), self.file.place("setup", index)) for index, statement in steps)


@dataclass
class _Reference:
    """One instance's verifier. It runs the solution once, when the first episode is judged."""

    source: _Source
    values: Parameters
    _known: tuple[Outcome, Outcome, str | None] | None = None

    def verify(self, state: FinalState, answer: str | None) -> str:
        start, goal, expected = self._known = self._known or self._run_solution(state)
        try:
            require_same(state, start, goal, self.source.free)
        except Unmet as unmet:
            raise judge_damage(str(unmet), state, start, goal, self.source.free) from None
        for number, check in enumerate(self.source.file.keys.checks, 1):
            rows = state.sql(in_sql(check, self.values).strip().rstrip(";"))
            if not rows or any(row[0] is not True for row in rows):
                raise Unmet(f"Check {number} does not hold.", damage=False)
        if expected is not None and _plain(answer or "") != _plain(expected):
            raise Unmet(f"The answer is {expected}, not {answer or 'nothing'}.", damage=False)
        return "The tables are as they should be" + ("." if expected is None else ", and the answer is right.")

    def _run_solution(self, state: FinalState) -> tuple[Outcome, Outcome, str | None]:
        keys, given = self.source.file.keys, {table.name for table in self.source.tables}
        expected = None if keys.answer is None else in_text(keys.answer, self.values)
        with state.at_start() as reference:
            start = outcome_of(reference)
            start = replace(
                start, tables={n: f if n in given else replace(f, first_id="") for n, f in start.tables.items()}
            )
            for index, statement in enumerate(keys.solution):
                with self._authors("solution", index):
                    reference.run(in_sql(statement, self.values))
            if keys.answer_query:
                with self._authors("answer_query"):
                    expected = _only_cell(reference.run(in_sql(keys.answer_query, self.values)))
            for index, check in enumerate(keys.checks if keys.solution or not keys.may_change else ()):
                with self._authors("checks", index):
                    reference.run(in_sql(check, self.values))
            with self._authors("solution"):
                return start, with_survivors(reference, start, outcome_of(reference, start)), expected

    @contextmanager
    def _authors(self, *keys: str | int) -> Iterator[None]:
        """A failure of the task's own statements must not be scored as the agent's."""
        try:
            yield
        except StatementError as error:
            raise self.source.file.error(f"the statement fails. {error}", *keys) from None


def _only_cell(rows: Sequence[Sequence[object]]) -> str:
    if len(rows) != 1 or len(rows[0]) != 1:
        raise StatementError("It must give one row of one column.")
    return "NULL" if rows[0][0] is None else str(rows[0][0])


def _plain(answer: str) -> str:
    """Without quotes, letter case, and a number's digits past the twelfth."""
    text = answer.strip().strip("'\"").strip().lower()
    with suppress(InvalidOperation):
        number = Decimal(text)
        if number != number.to_integral():
            number = Decimal(f"{number:.11e}")
        return f"{number.normalize():f}" if abs(number.adjusted()) < 40 else f"{number:.11e}"
    return text
