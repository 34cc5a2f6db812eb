"""One episode on a copy of a user's tables, in this process. It has no verifier, and nothing of it is cached."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from py4j.protocol import Py4JError

from delta_world.core.environment import SQL_TOOLS, TOOLS, Call, ToolResult, Verdict, call_fault
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.episode import count_fault, text_of
from delta_world.tasks.unchanged import RULE_WITH_COMMENTS
from delta_world.workspace.changes import Change, changes_between
from delta_world.workspace.files import list_files
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Fixture, UserTable
from delta_world.workspace.gateway import Effect
from delta_world.workspace.kernel.kernels import can_run_python
from delta_world.workspace.render import render_error
from delta_world.workspace.review_script import Step, is_python, plain_sql
from delta_world.workspace.statement import Statement, split_statements
from delta_world.workspace.workspace import Workspace

T = TypeVar("T")


class Fork:
    """An `Environment`, and its only `Episode`."""

    task = family = kind = "ask"
    replays = cache_hits = cache_lookups = 0

    def __init__(
        self,
        workspace: Workspace,
        tables: Sequence[UserTable],
        request: str,
        tools: list[dict[str, Any]],
        worker: Executor,
    ) -> None:
        names = ", ".join(table.name for table in tables)
        self.prompt = f"{request.strip()}\n\nTables: {names}.\n\n{RULE_WITH_COMMENTS}"
        self.tools = tools
        self.answer: str | None = None
        self.steps: list[Step] = []
        self.changes: list[Change] = []
        """After `finish`."""
        self.on_call: Callable[[Call], None] = lambda call: None
        self.on_result: Callable[[ToolResult], None] = lambda result: None
        self._workspace, self._worker = workspace, worker
        with _ours(workspace):
            self._start, self._sandbox = workspace.new_sandbox(), workspace.new_sandbox()
            for sandbox in (self._start, self._sandbox):
                sandbox.build(Fixture((), user_tables=tuple(tables)))

    async def open(self, task: str) -> "Fork":
        return self

    async def call(self, call: Call) -> ToolResult:
        self.on_call(call)
        result = await self._work(lambda: self._call(call))
        self.on_result(result)
        return result

    async def finish(self) -> Verdict:
        self.changes = await self._work(lambda: changes_between(self._start, self._sandbox))
        return Verdict(0.0, "There is no verifier.")

    async def close(self) -> None:
        """The sandboxes end with the workspace."""

    async def _work(self, function: Callable[[], T]) -> T:
        with _ours(self._workspace):
            return await asyncio.get_running_loop().run_in_executor(self._worker, function)

    def _call(self, call: Call) -> ToolResult:
        if fault := call_fault(call, self.tools):
            return ToolResult(render_error(fault), error=True)
        text = text_of(call)
        if call.tool == "submit":
            self.answer = text.strip()
            return ToolResult("Submitted.", done=True)
        if call.tool == "run_python":
            result, lasts = self._observed(lambda: self._workspace.run_python(self._sandbox, text))
            if is_python(text):
                self.steps.append(Step(text, True, lasts, result.error))
            return result
        if refused := count_fault(statements := split_statements(text)):
            return refused
        for statement in statements:
            if (result := self._run_sql(plain_sql(statement.text))).error:
                break
        return result

    def _run_sql(self, sql: str) -> ToolResult:
        def run() -> ToolResult:
            outcome = self._sandbox.run(Statement(sql))
            return ToolResult(outcome.observation, outcome.error)

        session = self._sandbox.session
        try:
            effect = session.prepare(sql).admitted.effect
        except StatementError as error:
            return ToolResult(render_error(str(error)), error=True)
        if effect.reads_only:
            return run()
        views = session.temporary_views()
        result, lasts = self._observed(run)
        if lasts or views != session.temporary_views() or (effect is Effect.SESSION and not result.error):
            self.steps.append(Step(sql, False, lasts, result.error))
        return result

    def _observed(self, run: Callable[[], ToolResult]) -> tuple[ToolResult, bool]:
        """The result, and whether the tables or the catalog changed. A failed write's stray files do not count."""
        sandbox = self._sandbox
        catalog, files = sandbox.catalog_hash(), list_files(sandbox.folder)
        result = run()
        now = list_files(sandbox.folder)
        added = [name for name in now.keys() - files.keys() if now[name] and "/_delta_log/" not in name]
        commits = [name for name in now.keys() - files.keys() if "/_delta_log/" in name and name.endswith(".json")]
        removed = [name for name in files.keys() - now.keys() if files[name]]
        return result, bool(catalog != sandbox.catalog_hash() or commits or removed or (added and not result.error))


@contextmanager
def open_fork(tables: Sequence[UserTable], request: str, settings: WorkspaceSettings) -> Iterator[Fork]:
    """Start Spark and copy the tables. Leaving stops Spark, even in the middle of a call, and deletes the copies."""
    tools = TOOLS if can_run_python(settings.require_confinement) else SQL_TOOLS
    with ThreadPoolExecutor(1) as worker:
        workspace = Workspace(settings)
        try:
            fork = Fork(workspace, tables, request, tools, worker)
            with _ours(workspace):
                workspace.warm_up()
            yield fork
        finally:
            workspace.stop()


@contextmanager
def _ours(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except (InfrastructureError, Py4JError) as error:
        if workspace.server.exhausted_its_heap():
            raise InfrastructureError("Spark ran out of memory. Raise workspace.heap_mb.") from error
        raise InfrastructureError(f"The workspace failed: {str(error)[:500]}") from error
