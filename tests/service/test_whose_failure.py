"""What the machine does wrong is never scored, and what the agent does wrong always is."""

import asyncio
import os
import resource
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
import pytest
from services import WITHOUT_LANDLOCK, command_after, python, running_service, sql

from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import demonstrate
from delta_world.service.client import connect
from delta_world.service.suspects import HeapExhausted, Suspects
from delta_world.tasks import get_task

TASK = "train/E/950"
TABLE = get_task(TASK).fixture.tables[0]
LONG = "x" * 300
NAMESPACE = ["unshare", "--map-root-user", "--mount"]
ON_TMPFS = [*NAMESPACE, "sh", "-c", 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"']


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (f"CREATE TABLE {LONG} (a INT)", "NAME_TOO_LONG"),
        (f"CREATE SCHEMA {LONG[:253]}", "NAME_TOO_LONG"),
        (f"ALTER TABLE {TABLE.name} RENAME TO {LONG}", "NAME_TOO_LONG"),
        (f"CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 a, '{LONG}' p", "Mkdirs failed"),
        ("CREATE TABLE t USING parquet PARTITIONED BY (p) AS SELECT 1 a, 'a\\u0000' p", "Mkdirs failed"),
        ("SELECT schema_of_json('{')", "Unexpected end-of-input"),
        ("SELECT raise_error('java.io.IOException: No space left on device')", "USER_RAISED_EXCEPTION"),
        ("SELECT " + "array(" * 80 + "1" + ")" * 80, "NESTED_TOO_DEEPLY"),
        ("SELECT repeat('ab', 200000) RLIKE '(a|b)*c'", "NESTED_TOO_DEEPLY"),
        ("SELECT repeat(string(id), 400000) RLIKE '(0|1)*c' FROM range(1)", "NESTED_TOO_DEEPLY"),
        (f"CREATE TABLE c SHALLOW CLONE {TABLE.name}; DROP TABLE {TABLE.name}; SELECT * FROM c", "FILE_NOT_EXIST"),
    ],
    ids=lambda value: value[:40],
)
async def test_the_agents_own_error_is_shown_and_scored(environment, query, words):
    episode = await environment.open(TASK)
    result = await episode.call(sql(query))
    assert result.error and words in result.observation
    assert (await episode.finish()).reward == 0 == episode.replays


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """On a poor machine: no Landlock, a small heap, and a small disk of its own where the system allows one."""
    folder = tmp_path_factory.mktemp("poor")
    command = command_after(WITHOUT_LANDLOCK)
    has_tmpfs = subprocess.run(["env", *ON_TMPFS, folder, "true"], capture_output=True).returncode == 0
    with running_service(folder, command=[*ON_TMPFS, folder] * has_tmpfs + command, heap_mb=512) as service:
        service.folder, service.has_tmpfs = Path(f"/proc/{service.process.pid}/root{folder}"), has_tmpfs
        yield service


@asynccontextmanager
async def raw_episode(service, task=TASK):
    """Without the client, which would play a failed episode again. Gives a function to post with."""
    async with aiohttp.ClientSession(service.url) as http:
        opened = await (await http.post("/episodes", json={"task": task})).json()

        async def post(query=None):
            body = {"tool": "run_sql", "arguments": {"query": query}}
            response = await http.post(f"/episodes/{opened['id']}/{'calls' if query else 'finish'}", json=body)
            return response.status, await response.text()

        yield post


@contextmanager
def full_disk(service):
    if not service.has_tmpfs:
        pytest.skip("this system allows no mount namespace")
    filler = service.folder / "filler"
    with suppress(OSError):
        filler.write_bytes(bytes(32 * 2**20))
    try:
        yield
    finally:
        filler.unlink()


@contextmanager
def no_writes_by_spark(service):
    """The service's own writes still succeed, so only Spark's error tells."""
    [java] = [child for child in psutil.Process(service.process.pid).children() if child.name() == "java"]
    limits = java.rlimit(resource.RLIMIT_FSIZE)
    java.rlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        java.rlimit(resource.RLIMIT_FSIZE, limits)


async def test_without_landlock_there_is_no_python_and_sql_goes_on(service, tmp_path, caplog):
    async with connect(WorkspaceSettings(url=service.url)) as environment:
        episode = await environment.open(TASK)
        result = await episode.call(python(f"open('{tmp_path}/made', 'w')"))
        await episode.close()
        assert (await demonstrate(environment, TASK)).verdict.reward == 1
    assert [tool["function"]["name"] for tool in episode.tools] == ["run_sql", "submit"]
    assert result.observation == "Error: There is no tool named 'run_python'. The tools are run_sql, submit."
    assert not list(tmp_path.iterdir()) and caplog.text.count("no run_python") == 1


async def test_an_episode_that_was_offered_python_is_not_scored_on_a_service_without(service, service_url):
    members = [service_url]

    async def look_up():
        return members

    async with connect(WorkspaceSettings(), look_up) as environment:
        episode = await environment.open(TASK)
        if len(episode.tools) < 3:
            pytest.skip("this system cannot confine a kernel")
        members[:] = [service.url]
        async with aiohttp.request("DELETE", "".join(episode._place)):
            pass
        with pytest.raises(InfrastructureError, match="other tools"):
            await episode.call(python("1"))
        await episode.close()


@pytest.mark.parametrize(
    "query",
    [
        f"INSERT INTO {TABLE.name} SELECT * FROM {TABLE.name}",
        f"ALTER TABLE {TABLE.name} ADD COLUMN extra INT",
        f"SELECT count(DISTINCT {TABLE.columns[0].name}) FROM (SELECT /*+ REPARTITION(2) */ * FROM {TABLE.name})",
    ],
    ids=["data", "log", "shuffle"],
)
@pytest.mark.parametrize(("fault", "words"), [(full_disk, "No space left"), (no_writes_by_spark, "File too large")])
async def test_a_failed_write_is_ours_and_is_not_remembered(service, fault, words, query):
    for attempt in range(4):  # Spark may free its old shuffle files just then, and the write succeed.
        own_state = f"CREATE VIEW v AS SELECT '{words} {attempt}' a"
        async with raw_episode(service) as post:
            await post(own_state)
            with fault(service):
                status, answer = await post(query)
        if '"error": false' not in answer:
            break
    assert status == 503 and words in answer
    async with raw_episode(service) as post:
        await post(own_state)
        assert '"error": false' in (await post(query))[1]


@pytest.mark.parametrize(
    ("number", "pattern", "damage", "query"),
    [
        (951, "*.parquet", os.unlink, "SELECT * FROM {}"),
        (952, "*.json", lambda path: os.truncate(path, 0), "DESCRIBE HISTORY {}"),
        (953, "*.json", os.unlink, None),
    ],
    ids=["data", "log", "verdict"],
)
async def test_a_damaged_table_is_ours_and_is_built_again(service, number, pattern, damage, query):
    task, before = get_task(f"train/E/{number}"), set(service.folder.rglob(pattern))
    query = query and query.format(task.fixture.tables[0].name)
    async with raw_episode(service, task.id) as post:
        await post("SELECT 1")
        for path in set(service.folder.rglob(pattern)) - before:
            damage(path)
        assert (await post(query))[0] == 503
    async with raw_episode(service, task.id) as post:
        status, answer = await post(query)
        assert status == 200 and "Error" not in answer


async def test_a_crash_for_want_of_heap_is_known_as_one(service):
    """Last on this service, since it ends its Spark server."""
    async with raw_episode(service) as post:
        status, answer = await post("SELECT length(upper(repeat('x', int(id) + 2000000000))) FROM range(1)")
    assert status == 503 and "ran out of memory" in answer


async def test_of_the_requests_that_met_a_crash_only_its_cause_is_blamed():
    suspects, running, crashed = Suspects(), set(), set()

    async def on_spark(name):
        running.add(name)
        await asyncio.sleep(0)
        if name == "greedy":
            crashed.update(running)
        await asyncio.sleep(0)
        running.remove(name)
        if name in crashed:
            crashed.remove(name)
            raise HeapExhausted
        return "answered"

    async def replayed(name):
        for replays in range(3):
            with suppress(HeapExhausted):
                return await suspects.run(name, lambda: on_spark(name), "out of memory"), replays

    answers = await asyncio.gather(*map(replayed, ["before", "greedy", "after"]))
    assert answers == [("answered", 1), ("out of memory", 2), ("answered", 1)]
