"""The task set, under verifiers' own commands."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from clients import await_open_episodes, next_call, serving_solver
from services import metric, sql

vf = pytest.importorskip("verifiers.v1")

from delta_world.adapters import verifiers as adapter  # noqa: E402

TASKSET = "delta-world-verifiers"
BIN = Path(sys.executable).parent


def evaluation(url, model, folder, tasks):
    command = [BIN / "vf-eval", TASKSET, "--env.taskset.task.url", url, "--env.taskset.families", '["E"]']
    command += ["--env.agent.runtime.type", "subprocess", "-n", str(tasks), "--no-push", "--no-rich", "-o", folder]
    return [*command, "-m", "solver", "--client.base-url", model, "--client.api-key-var", "NO_KEY"]


def read(folder, name):
    [path] = folder.glob(f"*/{name}")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_validator_passes_on_spark(service_url, tmp_path):
    command = [BIN / "vf-validate", TASKSET, "--taskset.task.url", service_url, "--taskset.tasksets", '["study"]']
    command += ["--taskset.per-family", "1", "--runtime.type", "subprocess", "--no-rich", "-o", tmp_path]
    subprocess.run(command, check=True)
    assert [row["reason"] for row in read(tmp_path, "results.jsonl")] == ["valid"] * 5


def test_the_evaluator_scores_the_policy_and_not_our_failure(own_url, breaking_query, tmp_path):
    tasks, requests = [f"dev/E/{number}" for number in range(3)], []
    passing, idle, broken = tasks

    def act(task, seen):
        return {idle: None, broken: sql(breaking_query)}[task] if task != passing else next_call(task, seen)

    with serving_solver(tasks, act, requests) as model:
        subprocess.run(evaluation(own_url, model, tmp_path, 3), check=True, stdout=subprocess.DEVNULL)
    traces = {t["task"]["data"]["id"]: t for episode in read(tmp_path, "traces.jsonl") for t in episode["traces"]}
    assert [traces[task]["rewards"]["verdict"]["score"] for task in (passing, idle)] == [1, 0]
    assert traces[passing]["stop_condition"] == "episode_ended"
    assert not traces[broken]["ok"] and not traces[broken].get("rewards")
    assert "disk is full" in str(traces[broken]["errors"])
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["run_sql", "run_python", "submit"]
    assert metric(own_url, "open_episodes") == 0


async def test_an_episode_outlasts_its_rollouts_stop_until_it_is_scored(own_url):
    config = adapter.DeltaWorldConfig(families=["E"], per_family=1, task={"url": own_url})
    [task], runtime = adapter.DeltaWorldTaskset(config).load(), SimpleNamespace(stopped=False)
    about = vf.TraceTask(type="DeltaWorldTask", data=task.data, key=task.key, hash=task.hash)
    trace = vf.Trace(task=about, state=adapter.DeltaWorldState(), agent=vf.AgentInfo(config=vf.AgentConfig()))
    await task.setup(trace, runtime)
    trace.stop("episode_ended")
    await asyncio.sleep(1)
    await task.finalize(trace, runtime)
    assert await task.verdict(trace) == 0


def test_a_rollout_that_fails_and_an_evaluator_that_is_killed_leave_no_episode(own_url, tmp_path):
    stuck, killed, tasks = threading.Event(), threading.Event(), ["dev/E/0", "dev/E/1"]

    def act(task, seen):
        if task == tasks[0]:
            raise ConnectionError("The model's server hangs up.")
        stuck.set()
        killed.wait()

    with serving_solver(tasks, act) as model, subprocess.Popen(evaluation(own_url, model, tmp_path, 2)) as evaluator:
        try:
            assert stuck.wait(600)
            await_open_episodes(own_url, 1, seconds=300)
            assert metric(own_url, "episodes_total", end="deleted") == 1
        finally:
            children = psutil.Process(evaluator.pid).children(recursive=True)
            evaluator.kill()
        await_open_episodes(own_url, 0)
        killed.set()
    for child in psutil.wait_procs(children, timeout=1)[1]:
        child.kill()
