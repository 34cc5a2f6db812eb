"""The resources server, under NeMo Gym's own contract check and its own commands."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from clients import await_open_episodes, serving_solver, solve
from services import metric

pytest.importorskip("nemo_gym")

import ray
from fastapi.testclient import TestClient
from nemo_gym.base_resources_server import ResourcesSeedSessionRequest
from nemo_gym.server_utils import ServerClient
from nemo_gym.testing.session_conformance import check_resources_session_contract

from delta_world.adapters.nemo_gym import DeltaWorldConfig, DeltaWorldServer, prepare

TASK = "dev/E/0"
RESPONSE = {"id": "r", "created_at": 0, "model": "m", "object": "response", "output": [], "tools": []}
RESPONSE |= {"parallel_tool_calls": False, "tool_choice": "auto"}


def app_for(url, **settings):
    config = DeltaWorldConfig(host="127.0.0.1", port=0, entrypoint="app.py", name="delta_world", url=url, **settings)
    return DeltaWorldServer(config=config, server_client=MagicMock(spec=ServerClient)).setup_webserver()


def seed(name, task=TASK):
    ids = {"episode_id": {"rollout_id": name}, "task_id": {"taskset": "dev", "task_id": "0"}}
    return ResourcesSeedSessionRequest(resources_session_id=name, task_data={"task": task}, **ids)


def verify(client, task=TASK):
    body = {"responses_create_params": {"input": "Go."}, "response": RESPONSE, "task": task}
    return client.post("/verify", json=body).json()


def test_the_session_contract_holds(own_url):
    check_resources_session_contract(app_for(own_url), seed("one"), keeps_state=True)
    assert (metric(own_url, "open_episodes"), metric(own_url, "episodes_total", end="deleted")) == (0, 1)


def test_a_task_is_solved_on_spark_and_cannot_be_swapped(service_url):
    client, task = TestClient(app_for(service_url)), "dev/A/0"
    assert client.post("/seed_session", json={"task": "dev/Z/0"}).status_code == 400
    assert client.post("/seed_session", json={"task": task}).status_code == 200
    assert client.post("/seed_session", json=seed("other").model_dump()).status_code == 409
    for tool, body in [("run_sql", []), ("run_sql", {"query": "SELEC"}), ("drop", {})]:
        assert client.post(f"/{tool}", json=body).text.startswith("Error")
    solve(task, lambda call: client.post(f"/{call.tool}", json=call.arguments).text)
    verdict = verify(client, task)
    assert (verdict["reward"], verdict["mask_sample"]) == (1, False) and verify(client, task) == verdict


def test_our_failure_and_a_forgotten_session_are_masked(own_url, breaking_query):
    broken, forgotten = TestClient(app_for(own_url)), TestClient(app_for(own_url, idle_s=1))
    for client in (broken, forgotten):
        assert client.post("/seed_session", json=seed("one").model_dump()).status_code == 200
    assert broken.post("/run_sql", json={"query": breaking_query}).status_code == 503
    verdict = verify(broken)
    assert verdict["mask_sample"] and "disk is full" in verdict["failure_reason"]
    await_open_episodes(own_url, 0)
    assert verify(forgotten)["mask_sample"]


@pytest.mark.skipif("DELTA_WORLD_TEST_OFFLINE" not in os.environ, reason="Ray starts only in scripts/test-adapters")
def test_gym_collects_rollouts_from_the_prepared_folder(own_url, tmp_path):
    folder = prepare(tmp_path, own_url, family="E", per_family=2)
    assert "delta-world[nemo-gym] @ file://" in (folder / "requirements.txt").read_text()
    servers = ["resources_servers/delta_world", "responses_api_agents/simple_agent"]
    for server in [*servers, "responses_api_models/openai_model", "environment_servers/single_agent_turn_legacy"]:
        (tmp_path / "venvs" / server).mkdir(parents=True)
        (tmp_path / "venvs" / server / ".venv").symlink_to(sys.prefix)
    # The Ray that Gym would start has a dashboard, which is too slow for a busy machine.
    cluster = ray.init("local", num_cpus=0, include_dashboard=False, object_store_memory=10**8)
    with cluster, serving_solver(["dev/E/0", "dev/E/1"]) as model:
        command = [Path(sys.executable).with_name("gym"), "eval", "run", "--resources-server", "delta_world"]
        command += ["--split", "validation", "--output", "rollouts.jsonl", "--model-type", "openai_model"]
        command += ["--model", "solver", "--model-url", model, "--model-api-key", "none"]
        command += [f"+ray_head_node_address={cluster.address_info['gcs_address']}"]
        command += [f"+uv_venv_dir={tmp_path}/venvs", "+skip_venv_if_present=true"]
        subprocess.run(command, cwd=tmp_path, check=True)
    rollouts = [json.loads(line) for line in (tmp_path / "rollouts.jsonl").read_text().splitlines()]
    assert sorted((rollout["task"], rollout["reward"]) for rollout in rollouts) == [("dev/E/0", 1), ("dev/E/1", 1)]
    assert metric(own_url, "open_episodes") == 0
