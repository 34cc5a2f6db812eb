"""One episode inside a service. It shares states and results with other episodes for as long as it can."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import astuple, dataclass
from functools import partial
from typing import TypeVar

from delta_world.core.environment import ARGUMENT_OF, Call, ToolResult, Verdict, call_fault
from delta_world.core.errors import InfrastructureError
from delta_world.service.call_cache import CallCache, digest
from delta_world.service.simulator import Simulator
from delta_world.service.states import StatePool
from delta_world.tasks import Task
from delta_world.workspace.connection import timed_out
from delta_world.workspace.inspection import Inspection
from delta_world.workspace.render import render_error
from delta_world.workspace.sandbox import Outcome, Sandbox
from delta_world.workspace.statement import KEYWORDS, Statement, split_statements

MAX_STATEMENTS = 32
_LONG_SQL = 4096
"""Longer SQL is read on another thread, so that the service goes on answering."""
_OUT_OF_MEMORY = ToolResult(render_error("[OUT_OF_MEMORY] The call needs more memory than Spark has."), error=True)
_UNREADABLE = Verdict(0.0, "Reading what the episode left needs more memory than Spark has.")

T = TypeVar("T")


@dataclass(frozen=True)
class _Private:
    """A sandbox whose state cannot be cached, since something happened in it that cannot be repeated."""

    pool: StatePool
    sandbox: Sandbox


class LiveEpisode:
    """Takes one request at a time. After an `InfrastructureError` it is good only for `close`."""

    def __init__(self, simulator: Simulator, task: Task) -> None:
        self.submitted = False
        self.cache_hits = self.cache_lookups = 0
        self._simulator = simulator
        self._task = task
        self._state = simulator.first_state(task)
        self._private: _Private | None = None
        self._answer: str | None = None
        self._history = task.id
        """A digest of the task and the calls so far, which is the same when the episode is replayed."""

    async def call(self, call: Call) -> ToolResult:
        if fault := call_fault(call, self._simulator.tools):
            return ToolResult(render_error(fault), error=True)
        text = text_of(call)
        if call.tool == "submit":
            self._answer, self.submitted = text.strip(), True
            return ToolResult("Submitted.", done=True)
        self._history = digest(self._history, call.tool, text)
        run = self._run_sql if call.tool == "run_sql" else self._run_python
        return await self._attempt(self._history, lambda: run(text), _OUT_OF_MEMORY)

    async def verdict(self) -> Verdict:
        return await self._attempt(digest(self._history, "verdict"), self._verdict, _UNREADABLE)

    async def close(self) -> None:
        if private := self._private:
            self._private = None
            await private.pool.discard(private.sandbox)

    @property
    def _shared_cache(self) -> CallCache | None:
        return None if self._private else self._simulator.cache

    async def _attempt(self, key: str, request: Callable[[], Awaitable[T]], if_out_of_memory: T) -> T:
        try:
            return await self._simulator.suspects.run(key, request, if_out_of_memory)
        except InfrastructureError:
            await self._simulator.forget(self._state)
            raise

    async def _run_sql(self, sql: str) -> ToolResult:
        statements = await asyncio.to_thread(_read, sql) if len(sql) > _LONG_SQL else _read(sql)
        if refused := count_fault(statements):
            return refused
        charged_s, limit_s = 0.0, self._simulator.settings.call_timeout_s
        for statement in statements:
            if charged_s >= limit_s:
                return ToolResult(render_error(timed_out(limit_s)), error=True)
            outcome = await self._run_statement(statement)
            charged_s += outcome.charged_s
            if outcome.error:
                break
        return ToolResult(outcome.observation, outcome.error)

    async def _run_python(self, code: str) -> ToolResult:
        private = await self._go_private()
        return await private.pool.work("calls", lambda: private.pool.workspace.run_python(private.sandbox, code))

    async def _run_statement(self, statement: Statement) -> Outcome:
        cache = self._shared_cache
        if cache is None:
            self._count("statement", hit=False)
            private = await self._go_private()
            return await private.pool.work("calls", lambda: private.sandbox.run(statement))
        normal, exact = self._keys(statement)
        async with self._simulator.in_flight(normal):
            remembered = cache.get(exact) or cache.get(normal)
            self._count("statement", hit=remembered is not None)
            outcome = Outcome(*remembered) if remembered else await self._run_shared(statement)
            key = self._key_for(statement, outcome)
            if outcome.repeatable and not remembered:
                cache.put(key, astuple(outcome))
        if outcome.changed and outcome.repeatable:
            self._state = self._state.after(statement, outcome.error, key)
        return outcome

    async def _run_shared(self, statement: Statement) -> Outcome:
        pool, state = await self._simulator.pool(), self._state
        if statement.shares_session:
            async with pool.reading(state) as shared:
                return await pool.work("calls", lambda: shared.run(statement))
        sandbox = await pool.take(state)
        async with pool.discarding_on_failure(sandbox):
            outcome = await pool.work("calls", lambda: sandbox.run(statement))
        if not outcome.changed:
            await (pool.discard(sandbox) if outcome.spoiled else pool.give(state, sandbox))
        elif outcome.repeatable:
            await pool.give(state.after(statement, outcome.error, self._key_for(statement, outcome)), sandbox)
        else:
            self._private = _Private(pool, sandbox)
        return outcome

    async def _verdict(self) -> Verdict:
        cache = self._shared_cache
        if cache is None:
            private = await self._go_private()
            inspection = self._inspection(private.pool, private.sandbox)
            return await private.pool.work("verification", lambda: self._verify(private.sandbox, inspection))
        async with self._simulator.in_flight(self._state.name):
            return await self._shared_verdict(cache)

    def _inspection(self, pool: StatePool, sandbox: Sandbox) -> Inspection:
        start = partial(pool.workspace.built, self._task.fixture)
        return Inspection(sandbox, start, read_files=self._simulator.shortcuts)

    def _verify(self, sandbox: Sandbox, inspection: Inspection) -> Verdict:
        sandbox.check_files()
        verdict = self._task.verify(inspection, self._answer)
        if not verdict.reward:
            sandbox.check_disk()
        return verdict

    async def _shared_verdict(self, cache: CallCache) -> Verdict:
        key = digest("verdict", self._state.name, repr(self._answer))
        remembered = cache.get(key)
        self._count("verdict", hit=remembered is not None)
        if remembered:
            return Verdict(*remembered)
        pool = await self._simulator.pool()
        sandbox = await pool.take(self._state)
        inspection = self._inspection(pool, sandbox)
        async with pool.discarding_on_failure(sandbox):
            verdict = await pool.work("verification", lambda: self._verify(sandbox, inspection))
        await (pool.discard(sandbox) if inspection.changed else pool.give(self._state, sandbox))
        if inspection.repeatable:
            cache.put(key, astuple(verdict))
        return verdict

    async def _go_private(self) -> _Private:
        if self._private is None:
            pool = await self._simulator.pool()
            self._private = _Private(pool, await pool.take(self._state))
        if not self._private.pool.workspace.server.alive:
            raise InfrastructureError("The Spark server stopped during the episode.")
        return self._private

    def _keys(self, statement: Statement) -> tuple[str, str]:
        name = self._state.name
        return digest("normal", name, statement.normal_form), digest("exact", name, statement.text)

    def _key_for(self, statement: Statement, outcome: Outcome) -> str:
        """Other spellings share a result unless it may quote this one, as errors and a keyword in a header do."""
        normal, exact = self._keys(statement)
        header = outcome.observation.partition("\n")[0]
        quoted = not outcome.changed and KEYWORDS.intersection(re.findall(r"\w+", header.upper()))
        return exact if outcome.error or quoted else normal

    def _count(self, kind: str, *, hit: bool) -> None:
        self.cache_hits += hit
        self.cache_lookups += 1
        self._simulator.metrics.lookups.labels(kind, "hit" if hit else "miss").inc()


def text_of(call: Call) -> str:
    """A sound call's argument. JSON can carry half of a surrogate pair, which no encoding takes."""
    return str(call.arguments[ARGUMENT_OF[call.tool]]).encode(errors="replace").decode()


def count_fault(statements: list[Statement]) -> ToolResult | None:
    """The result of a call that has no statement, or too many."""
    if 0 < len(statements) <= MAX_STATEMENTS:
        return None
    return ToolResult(render_error(f"A query must hold from 1 to {MAX_STATEMENTS} statements."), error=True)


def _read(sql: str) -> list[Statement]:
    """The statements of a call, with the slow properties that the event loop asks for worked out."""
    statements = split_statements(sql)
    for statement in statements:
        _ = statement.normal_form, statement.shares_session
    return statements
