"""Real services that are full, killed, frozen or told to stop. The policy must never see it."""

import asyncio
import os
import signal
import sqlite3
from contextlib import ExitStack, closing

import aiohttp
import psutil
import pytest
from services import command_after, metric, python, running_service, sql

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import demonstrate
from delta_world.service.client import connect
from delta_world.service.protocol import TOKEN_VARIABLE

TOKEN = "a-test-token"
TASKS = [f"train/E/{number}" for number in range(800, 812)]
IMPATIENT = command_after(
    "import signal; from delta_world.service import simulator; assert simulator._UNSTOPPED_FOR_S\n"
    "simulator._UNSTOPPED_FOR_S = 900\n"
    "signal.signal(signal.SIGUSR1, lambda *_: setattr(simulator, '_UNSTOPPED_FOR_S', 0.1))"
)
"""A service in which the time that cancelled work has to stop runs out at SIGUSR1."""
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Gives the module's own service, and starts another only when a test has ended it."""
    settings = {"max_episodes": len(TASKS), "episode_idle_s": 8, "call_timeout_s": 8, "drain_s": 120}
    folder, services = tmp_path_factory.mktemp("faults"), []
    with ExitStack() as stack:

        def running():
            if not services or services[-1].process.poll() is not None:
                env = os.environ | {TOKEN_VARIABLE: TOKEN}
                services.append(stack.enter_context(running_service(folder, env, IMPATIENT, **settings)))
            return services[-1]

        running.folder = folder
        yield running


def client(*urls, **settings):
    return connect(WorkspaceSettings(url=",".join(urls), **settings), token=TOKEN)


def java_of(service):
    return next(child for child in psutil.Process(service.process.pid).children() if child.name() == "java")


def cached_calls(folder):
    with closing(sqlite3.connect(*folder.glob("*.sqlite"))) as cache:
        return cache.execute("SELECT count(*) FROM entries").fetchone()[0]


async def half_done(environment, tasks):
    episodes = [await environment.open(task) for task in tasks]
    for episode in episodes:
        assert not (await episode.call(sql("CREATE SCHEMA kept"))).error
    return episodes


async def assert_whole(episodes):
    for episode in episodes:
        assert "kept" in (await episode.call(sql("SHOW SCHEMAS"))).observation
        assert (await episode.finish()).reason == "No answer was submitted."


async def test_the_token_is_demanded(start):
    async with connect(WorkspaceSettings(url=start().url), token="wrong") as environment:
        with pytest.raises(UserError, match=TOKEN_VARIABLE):
            await environment.open(TASKS[0])


async def test_a_full_service_answers_429_until_abandoned_episodes_expire(start):
    service = start()
    async with aiohttp.ClientSession(service.url, headers=AUTHORIZED) as http:
        statuses = [(await http.post("/episodes", json={"task": task})).status for task in [*TASKS, TASKS[0]]]
    assert statuses == [200] * len(TASKS) + [429]
    async with client(service.url, patience_s=5) as environment:
        assert (await demonstrate(environment, TASKS[0])).verdict.reward == 1
    while metric(service.url, "open_episodes"):
        await asyncio.sleep(0.5)
    assert metric(service.url, "episodes_total", end="expired") == len(TASKS)


async def test_a_timeout_is_an_ordinary_error_and_is_not_remembered(start):
    service = start()
    before = cached_calls(start.folder)
    async with client(service.url) as environment:
        episode = await environment.open(TASKS[1])
        endless = "SELECT max(hash(id)) FROM range(9000000) CROSS JOIN (SELECT id AS n FROM range(100000)) WHERE n < id"
        result = await episode.call(sql(endless))
        assert result.error and "[TIMEOUT]" in result.observation and cached_calls(start.folder) == before
        assert (await episode.call(sql("SELECT 5 n"))).observation == "n\n5"
        assert cached_calls(start.folder) == before + 1
        await episode.close()


async def test_work_that_cannot_be_cancelled_has_the_jvm_killed_which_loses_no_episode(start):
    service = start()
    java = java_of(service)
    async with client(service.url) as environment:
        stuck = await environment.open(TASKS[0])
        assert "[TIMEOUT]" in (await stuck.call(sql(f"SELECT '{'a' * 200}' RLIKE '(.*a){{30}}b'"))).observation
        await stuck.close()
        shared, private = await half_done(environment, TASKS[:2])
        await private.call(python("n = 41"))
        assert java.is_running()
        service.process.send_signal(signal.SIGUSR1)
        solving = asyncio.gather(*(demonstrate(environment, task) for task in TASKS[2:8]))
        await asyncio.to_thread(java.wait, 120)
        assert (await private.call(python("n + 1"))).observation == "42"
        await assert_whole([shared, private])
        assert [episode.verdict.reward for episode in await solving] == [1] * 6
    assert metric(service.url, "spark_restarts_total") == 1 <= private.replays


async def test_a_frozen_service_is_left_for_another(start, service_url):
    service = start()
    async with client(service.url, service_url, patience_s=12) as environment:
        episodes = await half_done(environment, TASKS)
        assert metric(service.url, "open_episodes") > 0
        service.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.gather(*(assert_whole([episode]) for episode in episodes))
        finally:
            service.process.send_signal(signal.SIGCONT)
    while metric(service.url, "open_episodes"):
        await asyncio.sleep(0.5)


async def test_sigterm_drains_and_a_restart_keeps_the_cache(start):
    service = start()
    async with client(service.url) as environment, client(service.url, patience_s=2) as latecomer:
        [episode] = await half_done(environment, TASKS[:1])
        service.process.terminate()
        while metric(service.url, "ready"):
            await asyncio.sleep(0.05)
        with pytest.raises(InfrastructureError, match="shutting down"):
            await latecomer.open(TASKS[1])
        await assert_whole([episode])
    assert service.process.wait(60) == 0
    assert not list(start.folder.glob("delta-world-scratch-*"))

    service = start()
    async with client(service.url) as environment:
        await assert_whole(await half_done(environment, TASKS[:1]))
    assert metric(service.url, "cache_lookups_total", result="miss") == 0


async def test_killing_one_of_two_services_loses_no_episode_and_leaves_no_process(start, service_url):
    service = start()
    async with client(service.url) as environment:
        episode = await environment.open(TASKS[0])
        await episode.call(python("1"))
        children = psutil.Process(service.process.pid).children(recursive=True)
        await episode.close()
    async with client(service.url, service_url) as environment:
        episodes = await half_done(environment, TASKS)
        assert metric(service.url, "open_episodes") > 0
        service.process.kill()
        await assert_whole(episodes)
    service.process.wait()
    _, alive = psutil.wait_procs(children, timeout=60)
    assert len(children) >= 3 and [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
