"""The workspace behind a service: it starts the Spark server, watches it, and replaces it when it dies or hangs."""

import asyncio
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

from py4j.protocol import Py4JError

from delta_world.core.environment import SQL_TOOLS, TOOLS
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.call_cache import CallCache, digest, simulator_version
from delta_world.service.metrics import ServiceMetrics
from delta_world.service.states import MAX_SNAPSHOTS, MAX_SNAPSHOTS_WITHOUT_CACHE, KeyedLocks, State, StatePool
from delta_world.service.suspects import Suspects
from delta_world.tasks import Task
from delta_world.workspace.files import cache_folder
from delta_world.workspace.kernel.kernels import can_run_python
from delta_world.workspace.workspace import Workspace

_WATCH_EVERY_S = 1
_HUNG_AFTER_S = 60
_UNSTOPPED_FOR_S = 20

_log = logging.getLogger(__name__)


class Simulator:
    def __init__(self, settings: WorkspaceSettings) -> None:
        self.settings = settings
        self.tools = TOOLS if can_run_python(settings.require_confinement) else SQL_TOOLS
        self.metrics = ServiceMetrics()
        self.shortcuts = settings.profile != "study"
        remembers = settings.cache and self.shortcuts
        self.cache = CallCache(cache_folder(settings), settings.cache_mb * 2**20) if remembers else None
        self.in_flight = KeyedLocks()
        self.suspects = Suspects()
        limits = (settings.call_timeout_s, settings.episode_disk_mb)
        self._version = digest(simulator_version(), repr(limits))
        workers = settings.workers or (os.cpu_count() or 1) + 2
        self.metrics.workers.set(workers)
        self._workers = ThreadPoolExecutor(workers)
        self._pool: StatePool | None = None
        self._starting = asyncio.Lock()

    @property
    def healthy(self) -> bool:
        return self._pool is not None and self._pool.workspace.server.alive

    def check_disk(self) -> None:
        if self._pool is not None:
            self._pool.workspace.check_disk()

    def first_state(self, task: Task) -> State:
        return State(task.id, digest(self._version, *task.cache_key))

    async def start(self) -> StatePool:
        """Start a Spark server and warm it up. Raises `UserError` if the machine lacks something."""
        try:
            workspace = await asyncio.to_thread(Workspace, self.settings)
        except OSError as error:
            raise UserError(f"The workspace cannot start in {cache_folder(self.settings)}: {error}") from error
        snapshots = MAX_SNAPSHOTS if self.settings.cache else MAX_SNAPSHOTS_WITHOUT_CACHE
        pool = StatePool(workspace, self._workers, self.metrics, snapshots=snapshots if self.shortcuts else 0)
        try:
            await pool.work("setup", workspace.warm_up)
        except BaseException:
            workspace.stop()
            raise
        self._pool = pool
        return pool

    async def pool(self) -> StatePool:
        """The pool of the running Spark server, which is replaced first if it has stopped."""
        async with self._starting:
            if self._pool is not None and not self.healthy:
                _log.warning("The Spark server stopped. Starting another.")
                self.metrics.restarts.inc()
                self._stop_workspace()
            try:
                return self._pool or await self.start()
            except UserError as error:
                raise InfrastructureError(f"The Spark server could not be started again: {error}") from error

    async def forget(self, state: State) -> None:
        if self._pool is not None:
            await self._pool.forget(state)

    async def watch(self) -> None:
        """Replace a server that has died, lost its folder, does not answer, or goes on with cancelled work."""
        unstopped_since: dict[str, float] = {}
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            try:
                workspace = (await self.pool()).workspace
                if workspace.has_its_folder and await asyncio.to_thread(workspace.server.answers, _HUNG_AFTER_S):
                    threads = await asyncio.wait_for(asyncio.to_thread(workspace.unstopped_threads), _HUNG_AFTER_S)
                    unstopped_since = {name: unstopped_since.get(name, time.monotonic()) for name in threads}
                    if all(time.monotonic() - since < _UNSTOPPED_FOR_S for since in unstopped_since.values()):
                        continue
            except InfrastructureError as error:
                _log.warning("%s", error)
                continue
            except (Py4JError, TimeoutError):
                pass
            unstopped_since = {}
            workspace.server.stop()

    def stop(self) -> None:
        self._stop_workspace()
        self._workers.shutdown(cancel_futures=True)
        if self.cache is not None:
            self.cache.close()

    def _stop_workspace(self) -> None:
        if self._pool is not None:
            self._pool.workspace.stop()
            self._pool = None
