"""An episode's state as a value, and the live sandboxes that stand for states."""

import asyncio
import shutil
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from typing import TypeVar
from weakref import WeakValueDictionary

from py4j.protocol import Py4JError

from delta_world.core.errors import InfrastructureError
from delta_world.service.call_cache import digest
from delta_world.service.metrics import Phase, ServiceMetrics
from delta_world.service.suspects import HeapExhausted
from delta_world.tasks import get_task
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.sandbox import Sandbox, Snapshot
from delta_world.workspace.statement import Statement
from delta_world.workspace.workspace import Workspace

MAX_LIVE = 48
MAX_SNAPSHOTS = 512
MAX_SNAPSHOTS_WITHOUT_CACHE = 64
"""Only the tables that tasks start with are kept then, which are quick to build again."""

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    """A statement that changed something."""

    statement: Statement
    failed: bool
    before: "State"


@dataclass(frozen=True)
class State:
    """A task's tables after some statements. The statements are enough to make it again."""

    task: str
    name: str
    last: Step | None = None
    day: date = field(default_factory=date.today)

    @property
    def live_name(self) -> str:
        """What its files go by. It changes daily, since Delta refuses to travel to a version that is a week old."""
        return f"{self.name} {self.day}"

    def after(self, statement: Statement, failed: bool, key: str) -> "State":
        return State(self.task, digest("state", key), Step(statement, failed, self), self.day)


@dataclass
class _Live:
    sandbox: Sandbox
    readers: int = 0


class KeyedLocks(WeakValueDictionary[str, asyncio.Lock]):
    """A lock for each key, for as long as anyone wants it."""

    def __call__(self, key: str) -> asyncio.Lock:
        return self.setdefault(key, asyncio.Lock())


class StatePool:
    """Makes any state live: from a sandbox that is in it, from a snapshot of it, or by running its statements again.

    It lasts as long as its workspace's Spark server, and is used from one event loop.
    """

    def __init__(self, workspace: Workspace, workers: Executor, metrics: ServiceMetrics, *, snapshots: int) -> None:
        self._max_snapshots = snapshots
        self.workspace = workspace
        self._workers = workers
        self._metrics = metrics
        self._live: OrderedDict[str, _Live] = OrderedDict()
        self._snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._locks = KeyedLocks()

    async def work(self, phase: Phase, function: Callable[[], T]) -> T:
        """Run blocking work when a worker is free."""

        def timed() -> T:
            start = time.perf_counter()
            try:
                return function()
            except (InfrastructureError, Py4JError, OSError, StatementError) as error:
                if self.workspace.server.exhausted_its_heap():
                    raise HeapExhausted("The Spark server ran out of memory.") from error
                if isinstance(error, InfrastructureError):
                    raise
                raise InfrastructureError(f"The workspace failed: {str(error)[:500]}") from error
            finally:
                self._metrics.work_seconds.labels(phase).inc(time.perf_counter() - start)

        return await asyncio.get_running_loop().run_in_executor(self._workers, timed)

    @asynccontextmanager
    async def reading(self, state: State) -> AsyncIterator[Sandbox]:
        """A sandbox that other readers share, so that Spark replays each table's log once for them all."""
        async with self._locks(state.name):
            if state.live_name not in self._live:
                self._live[state.live_name] = _Live(await self._make(state))
            self._live.move_to_end(state.live_name)
            live = self._live[state.live_name]
            live.readers += 1
        try:
            yield live.sandbox
        finally:
            live.readers -= 1
            if not live.readers and self._live.get(state.live_name) is not live:
                await self.discard(live.sandbox)
            await self._trim()

    async def take(self, state: State) -> Sandbox:
        """A sandbox for the caller alone, who must `give` it back or `discard` it."""
        async with self._locks(state.name):
            live = self._live.get(state.live_name)
            if live is not None and not live.readers:
                return self._live.pop(state.live_name).sandbox
            return await self._make(state)

    async def give(self, state: State, sandbox: Sandbox) -> None:
        """Hand over a sandbox that is in `state`."""
        async with self._locks(state.name), self.discarding_on_failure(sandbox):
            await self._keep_snapshot(state, sandbox)
            spare = self._live.setdefault(state.live_name, _Live(sandbox)).sandbox is not sandbox
        if spare:
            await self.discard(sandbox)
        await self._trim()

    async def forget(self, state: State) -> None:
        """Drop the copies of a state and of those before it, which a failure has put in doubt."""
        names = [state.live_name]
        while state.last is not None:
            state = state.last.before
            names.append(state.live_name)
        for name in names:
            if snapshot := self._snapshots.pop(name, None):
                shutil.rmtree(snapshot.folder, ignore_errors=True)
            if (live := self._live.pop(name, None)) and not live.readers:
                with suppress(InfrastructureError):
                    await self.discard(live.sandbox)

    async def discard(self, sandbox: Sandbox) -> None:
        if self.workspace.server.alive:
            await self.work("setup", lambda: self.workspace.discard(sandbox))

    @asynccontextmanager
    async def discarding_on_failure(self, sandbox: Sandbox) -> AsyncIterator[None]:
        try:
            yield
        except Exception:
            await self.discard(sandbox)
            raise

    async def _make(self, state: State) -> Sandbox:
        steps, base = [], state
        while base.live_name not in self._snapshots and base.last is not None:
            steps.append(base.last)
            base = base.last.before
        snapshot = self._snapshots.get(base.live_name)
        if snapshot is not None:
            self._snapshots.move_to_end(base.live_name)
        sandbox = await self.work("setup", self.workspace.new_sandbox)
        async with self.discarding_on_failure(sandbox):
            if snapshot is not None:
                await self.work("setup", lambda: sandbox.fork(snapshot))
            else:
                await self.work("setup", lambda: sandbox.build(get_task(state.task).fixture))
                await self._keep_snapshot(base, sandbox)
            if steps:
                await self.work("setup", lambda: _replay(sandbox, steps[::-1]))
                await self._keep_snapshot(state, sandbox)
        return sandbox

    async def _keep_snapshot(self, state: State, sandbox: Sandbox) -> None:
        if state.live_name in self._snapshots or not self._max_snapshots:
            return
        folder = self.workspace.new_folder()
        try:
            snapshot = await self.work("setup", lambda: sandbox.snapshot(folder))
        except InfrastructureError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if snapshot is not None and self._snapshots.setdefault(state.live_name, snapshot) is not snapshot:
            shutil.rmtree(snapshot.folder, ignore_errors=True)
        while len(self._snapshots) > self._max_snapshots:
            shutil.rmtree(self._snapshots.popitem(last=False)[1].folder, ignore_errors=True)

    async def _trim(self) -> None:
        while len(self._live) > MAX_LIVE and (name := next((n for n, v in self._live.items() if not v.readers), None)):
            await self.discard(self._live.pop(name).sandbox)


def _replay(sandbox: Sandbox, steps: list[Step]) -> None:
    for step in steps:
        outcome = sandbox.run(step.statement, 10 * sandbox.timeout_s)
        if not outcome.repeatable or outcome.error != step.failed:
            raise InfrastructureError(f"A statement ended otherwise when it was run again: {outcome.observation}")
