"""An environment without Spark or Java, for tests of the trainer. It plays data quality (E) tasks on SQLite.

Prompts, tables, verifiers and the rendering of results are the real ones, and so are the routes when it is served.
Only errors are worded differently. tests/service/test_sqlite_environment.py compares it with the real service.
"""

import asyncio
import sqlite3
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web

from delta_world.core.environment import ARGUMENT_OF, TOOLS, ToolResult, call_fault
from delta_world.core.errors import UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.app import build_app
from delta_world.service.episodes import Episodes
from delta_world.service.metrics import ServiceMetrics
from delta_world.tasks import family_label, get_task
from delta_world.workspace.final_state import TableFacts
from delta_world.workspace.render import render_error, render_table


class SqliteEnvironment:
    """A `core.environment.Environment`."""

    def __init__(self):
        self.metrics = ServiceMetrics()
        self.seen = set()
        """The histories that were played before, which the real service would find in its cache."""

    async def open(self, task):
        return SqliteEpisode(self, get_task(task))


class SqliteEpisode:
    tools, replays = TOOLS, 0

    def __init__(self, environment, task):
        if task.family != "E":
            raise UserError(f"Tasks of {family_label(task.family)} need Spark: use the `service_url` fixture.")
        self.task, self.family, self.kind, self.prompt = task.id, task.family, task.kind, task.prompt
        self.cache_hits = self.cache_lookups = 0
        self.submitted = False
        self._environment, self._task = environment, task
        self._answer, self._history = None, (task.id,)
        [self._table] = task.fixture.tables
        self._database = _load(self._table)

    async def call(self, call):
        if fault := call_fault(call):
            return _error(fault)
        text = str(call.arguments[ARGUMENT_OF[call.tool]]).encode(errors="replace").decode()
        if call.tool == "submit":
            self._answer, self.submitted = text.strip(), True
            return ToolResult("Submitted.", done=True)
        if call.tool == "run_python":
            return _error("This environment runs no Python.")
        self._look_up("statement", text)
        try:
            cursor = self._database.execute(text.replace(self._table.name, f"[{self._table.name}]"))
            rows = cursor.fetchall()
        except (sqlite3.Error, ValueError) as error:
            return _error(str(error))
        columns = [column[0] for column in cursor.description or ()]
        return ToolResult(render_table(columns, rows, ordered="ORDER BY" in text.upper(), describes=False))

    async def verdict(self):
        self._look_up("verdict", self._answer)
        facts = TableFacts(True, (), (), (), (), {}, None, ())
        untouched = SimpleNamespace(facts=lambda name: facts, schema_is_annotated=lambda name: False)
        return self._task.verify(untouched, self._answer)

    async def finish(self):
        await self.close()
        return await self.verdict()

    async def close(self):
        self._database.close()

    def _look_up(self, kind, text):
        self._history += (kind, text)
        hit = self._history in self._environment.seen
        self._environment.seen.add(self._history)
        self.cache_hits += hit
        self.cache_lookups += 1
        self._environment.metrics.lookups.labels(kind, "hit" if hit else "miss").inc()


def _error(message):
    return ToolResult(render_error(message), error=True)


def _load(table):
    """A database in which a statement can read the table and make temporary views, and change nothing else."""
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute(f"CREATE TABLE [{table.name}] ({', '.join(column.name for column in table.columns)})")
    database.executemany(f"INSERT INTO [{table.name}] VALUES ({', '.join('?' * len(table.columns))})", table.rows)
    database.commit()
    reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
    database.set_authorizer(
        lambda action, _, __, schema, ___: (
            sqlite3.SQLITE_OK if action in reads or schema == "temp" else sqlite3.SQLITE_DENY
        )
    )
    return database


class _SqliteEpisodes(Episodes):
    def __init__(self):
        self._environment = SqliteEnvironment()
        about = {"settings": WorkspaceSettings(), "metrics": self._environment.metrics, "tools": TOOLS}
        super().__init__(SimpleNamespace(**about, healthy=True, check_disk=lambda: None))
        self._environment.metrics.workers.set(1)

    def _begin(self, task):
        return SqliteEpisode(self._environment, task)


@contextmanager
def serving_sqlite(token=None):
    """Serve the environment on loopback from a thread, with the real service's routes. Gives the URL."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    runner = web.AppRunner(build_app(_SqliteEpisodes(), token), access_log=None, shutdown_timeout=0.1)

    def run(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
