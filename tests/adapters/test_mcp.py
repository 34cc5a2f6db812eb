"""`delta-world mcp`, played by the SDK's own client."""

import json
import os
import subprocess

import pytest
from clients import await_open_episodes, next_call
from services import COMMAND, command_after, metric

from delta_world.tasks import prompt_of

mcp = pytest.importorskip("mcp")
TASK = "dev/E/0"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"


def playing(task, results, *options, command=COMMAND, **more):
    arguments = [*command[1:], "mcp", task, "--results", str(results), *options]
    return mcp.Client(mcp.StdioServerParameters(command=command[0], args=arguments, env=dict(os.environ)), **more)


async def test_a_client_solves_a_task_on_spark(service_url, results):
    task, observations = "dev/A/0", []
    async with playing(task, results, "--workspace", service_url) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        assert tools == ["read_task", "run_sql", "run_python", "submit"]
        assert client.instructions.endswith(prompt_of(task))
        assert (await client.call_tool("read_task")).content[0].text == client.instructions
        assert (await client.get_prompt("task")).messages[0].content.text == client.instructions
        assert (await client.call_tool("run_sql", {"query": "SELEC"})).is_error
        assert (await client.call_tool("submit", {"reward": 1})).is_error
        while not observations or not observations[-1].startswith("Submitted."):
            call = next_call(task, observations)
            result = await client.call_tool(call.tool, call.arguments)
            observations.append(result.content[0].text)
        assert result.structured_content["reward"] == 1 and "Reward 1." in observations[-1]
        assert (await client.call_tool("submit", {"answer": "again"})).is_error
    assert json.loads(results.read_text()) == {"task": task, **result.structured_content}


async def test_an_older_client_that_leaves_without_submitting_is_scored(own_url, results):
    async with playing(TASK, results, "--workspace", own_url, mode="legacy") as client:
        assert (await client.call_tool("run_sql", {"query": "SELECT 1 n"})).content[0].text == "n\n1"
    verdict = {"reward": 0, "reason": "No answer was submitted.", "damage": False}
    assert json.loads(results.read_text()) == {"task": TASK, **verdict}
    assert metric(own_url, "open_episodes") == 0


async def test_our_failure_is_a_protocol_error_and_no_reward(own_url, breaking_query, results):
    async with playing(TASK, results, "--workspace", own_url) as client:
        for tool, arguments in [("run_sql", {"query": breaking_query}), ("submit", {"answer": "1"})]:
            with pytest.raises(mcp.MCPError, match="disk is full"):
                await client.call_tool(tool, arguments)
    assert results.read_text() == ""


async def test_the_handshake_does_not_wait_for_spark_and_a_client_that_only_looks_is_not_scored(results):
    never = "import asyncio; asyncio.create_subprocess_exec = lambda *_, **__: asyncio.Future()"
    (results.parent / "t.csv").write_text("id\n1\n")
    (results.parent / "count.yaml").write_text("prompt: How many rows?\ntables: {a.t: t.csv}\nanswer: '1'")
    async with playing("dev/count/0", results, f"--taskset={results.parent}", command=command_after(never)) as client:
        assert len((await client.list_tools()).tools) == 4 and "How many rows?" in client.instructions
    assert results.read_text() == ""


def test_a_killed_server_leaves_no_episode(own_url):
    with subprocess.Popen([*COMMAND, "mcp", TASK, "--workspace", own_url], stdin=subprocess.PIPE) as server:
        await_open_episodes(own_url, 1, seconds=120)
        server.kill()
    await_open_episodes(own_url, 0)


def test_an_unknown_task_is_named(own_url):
    ended = subprocess.run([*COMMAND, "mcp", "dev/Z/0", "--workspace", own_url], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (2, "") and "'Z'" in ended.stderr
