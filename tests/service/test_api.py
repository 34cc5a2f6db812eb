"""`delta_world.connect`, and the routes that describe the service."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema
import pytest
from clients import await_open_episodes, solve
from services import metric
from sqlite_environment import SqliteEpisode, _SqliteEpisodes, serving_sqlite

import delta_world
from delta_world import InfrastructureError, UserError, tasks
from delta_world.core.environment import SYSTEM_PROMPT
from delta_world.service import episodes
from delta_world.service.app import build_app

TASK = "dev/E/0"


def fetch(url, body=None, method=None):
    with urlopen(Request(url, None if body is None else json.dumps(body).encode(), method=method)) as response:
        return json.load(response)


def test_a_task_is_solved_on_spark(service_url):
    with delta_world.connect(service_url) as world, world.episode("dev/A/0") as episode:
        assert [message["content"] for message in episode.messages] == [SYSTEM_PROMPT, tasks.prompt_of("dev/A/0")]
        assert episode.call("run_python", code="6 * 7").observation == "42"
        solve(episode.task, lambda call: episode.call(call.tool, **call.arguments).observation)
        assert episode.finish().reward == 1


def test_tasks_are_listed(own_url):
    with delta_world.connect(own_url) as world:
        listed = world.tasks("train", per_family=1)
        assert {task.family for task in listed} == set(tasks.FAMILIES)
        assert all(t.family in tasks.TASKSETS[t.taskset] and t.prompt == tasks.prompt_of(t.id) for t in listed)
        assert [task.id for task in world.tasks(taskset="study", per_family=2)] == tasks.task_ids("dev", per_family=2)
        assert [task.id for task in world.tasks(family=["A", "E"], per_family=1)] == ["dev/A/0", TASK]
        for cause, query in [("split", {"split": "x"}), ("task set", {"taskset": "x"}), ("per_", {"per_family": 0})]:
            with pytest.raises(UserError, match=cause):
                world.tasks(**query)


def test_a_request_cannot_load_a_folder(own_url, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "family.py").write_text("open('loaded', 'w').close()")
    monkeypatch.chdir(tmp_path)
    for name in ("mine", tmp_path / "mine"):
        with pytest.raises(HTTPError) as refused:
            fetch(f"{own_url}/tasks?taskset={name}")
        assert "has no task set" in json.load(refused.value)["message"]
    assert not (tmp_path / "loaded").exists()


def test_a_bad_task_set_is_refused_before_a_service_is_started(tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "t.csv").write_text("id\n1\n2\n")
    (folder / "drop_one.yaml").write_text("prompt: Delete 1.\ntables: {a.t: t.csv}\nsolutoin: []")
    for taskset, cause in [(folder, "line 3"), (tmp_path / "none", "no task set")]:
        with pytest.raises(UserError, match=cause), delta_world.connect(taskset=taskset):
            pass


def test_the_agents_mistakes_are_results_and_the_programs_are_errors(own_url):
    with delta_world.connect(own_url) as world:
        with pytest.raises(UserError, match="dev/Z"):
            world.episode("dev/Z")
        episode = world.episode(world.tasks(family="E", per_family=1)[0])
        nested = json.loads("[" * 300 + "]" * 300)
        for arguments in ({}, {"query": "SELEC"}, {"query": nested}, {"tool": "", "self": ""}, {"query": "\ud800"}):
            assert episode.call("run_sql", **arguments).error
        assert episode.call("submit", answer=-1).done
        assert episode.call("run_sql", query="SELECT 1").error
        assert episode.finish() == episode.finish() and "'-1'" in episode.finish().reason
        with world.episode(TASK) as closed:
            pass
        with pytest.raises(UserError, match="closed"):
            closed.finish()
    with pytest.raises(UserError, match="connection is closed"):
        world.episode(TASK)
    with pytest.raises(UserError, match=r"workspace\.heap"), delta_world.connect(own_url, heap=1):
        pass


async def test_threads_share_a_connection_inside_an_event_loop_and_its_end_frees_their_episodes(own_url):
    with delta_world.connect(own_url) as world, ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: world.episode(TASK).call("run_sql", query=f"SELECT {n} n"), range(8))
        assert [result.observation for result in results] == [f"n\n{n}" for n in range(8)]
        assert metric(own_url, "open_episodes") == 8
    assert metric(own_url, "open_episodes") == 0


async def test_calls_keep_their_order_and_one_that_is_cancelled_is_still_replayed(own_url, monkeypatch):
    real, failures = SqliteEpisode.call, [InfrastructureError("once")]

    async def call(self, call):
        if "CREATE" in call.arguments["query"]:
            await asyncio.sleep(0.2)
        elif failures:
            raise failures.pop()
        return await real(self, call)

    monkeypatch.setattr(SqliteEpisode, "call", call)
    async with delta_world.connect_async(own_url) as world, world.episode(TASK) as episode:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(episode.call("run_sql", query="CREATE TEMP VIEW v AS SELECT 7 n"), 0.05)
        assert (await episode.call("run_sql", query="SELECT n FROM v")).observation == "n\n7"
    assert not failures


async def test_an_episode_that_lost_a_call_gets_no_reward(own_url, breaking_query):
    async with delta_world.connect_async(own_url) as world, world.episode(TASK) as episode:
        with pytest.raises(InfrastructureError, match="disk"):
            await episode.call("run_sql", query=breaking_query)
        with pytest.raises(InfrastructureError, match="disk"):
            await episode.finish()


def test_a_busy_client_keeps_its_episodes_and_a_killed_one_does_not(own_url, monkeypatch):
    monkeypatch.setattr(episodes, "_GRACE_S", 1)
    code = f"""
import asyncio, sys
sys.modules.update(torch=None, pyspark=None)
import delta_world

async def main():
    async with delta_world.connect_async({own_url!r}) as world, world.episode({TASK!r}) as episode:
        print((await episode.call("run_sql", query="SELECT 1")).error, flush=True)
        input()

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"False\n"
        fetch(f"{own_url}/episodes", {"task": TASK})
        fetch(f"{own_url}/episodes", {"task": TASK, "client": "never-connected"})
        await_open_episodes(own_url, 2)
        client.kill()
    await_open_episodes(own_url, 1)
    assert metric(own_url, "episodes_total", end="expired") == 2


def test_the_openapi_document_has_every_route_and_fits_the_responses(own_url):
    document = fetch(f"{own_url}/openapi.json")
    routes = {(r.resource.canonical, r.method.lower()) for r in build_app(_SqliteEpisodes(), None).router.routes()}
    described = {(path, method) for path, methods in document["paths"].items() for method in methods}
    assert described == {route for route in routes if route[1] != "head"}

    def check(answer, path, method="post", status="200"):
        schema = document["paths"][path][method]["responses"][status]["content"]["application/json"]["schema"]
        jsonschema.validate(answer, {**schema, "components": document["components"]})
        return answer

    check(fetch(f"{own_url}/tasks?family=A&family=B&per_family=1"), "/tasks", "get")
    opened = check(fetch(f"{own_url}/episodes", {"task": TASK}), "/episodes")
    assert opened["system_prompt"] == SYSTEM_PROMPT
    check(fetch(f"{own_url}/episodes/{opened['id']}/calls", {"tool": "none"}), "/episodes/{id}/calls")
    check(fetch(f"{own_url}/episodes/{opened['id']}/finish", method="POST"), "/episodes/{id}/finish")
    with pytest.raises(HTTPError) as refused:
        fetch(f"{own_url}/tasks?splits=dev")
    assert "splits" in check(json.load(refused.value), "/tasks", "get", "default")["message"]


def test_tasks_need_the_token_and_the_description_does_not():
    with serving_sqlite("secret") as url:
        assert fetch(f"{url}/openapi.json")["openapi"]
        with delta_world.connect(url) as world, pytest.raises(UserError, match="token"):
            world.tasks()
        with delta_world.connect(url, token="secret") as world:
            assert world.tasks(family="A")
