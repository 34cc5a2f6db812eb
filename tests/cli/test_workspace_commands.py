import json
import socket
import subprocess

import pytest
from services import COMMAND

from delta_world.cli.main import main
from delta_world.service.protocol import TOKEN_VARIABLE
from delta_world.tasks import TASKSETS


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return subprocess.CompletedProcess(arguments, main(list(arguments)), *capsys.readouterr())

    return run


def records(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1


def test_tasks(run):
    tasks = records(run("tasks", "--split", "dev", "--family", "C", "--per-family", "3", "--json"))
    assert [(t["id"], t["kind"]) for t in tasks] == [
        ("dev/C/0", "added"),
        ("dev/C/1", "widened"),
        ("dev/C/2", "renamed"),
    ]
    assert all(task["family"] == "C" and task["tables"][0] in task["prompt"] for task in tasks)


@pytest.mark.parametrize("tasksets", [[], ["operations"], ["study", "operations"]])
def test_tasks_of_a_task_set_have_a_title_and_a_level(run, tasksets):
    tasks = records(run("tasks", *(f"--taskset={name}" for name in tasksets), "--per-family", "1", "--json"))
    assert [task["family"] for task in tasks] == [f for name in tasksets or ["study"] for f in TASKSETS[name]]
    assert tasks and all(task["title"] and task["level"] in (1, 2, 3) for task in tasks)


def test_solve(run, service_url):
    [solved] = records(run("solve", "--family", "E", "--per-family", "1", "--workspace", service_url, "--json"))
    assert (solved["id"], solved["reward"], solved["calls"][-1]["tool"]) == ("dev/E/0", 1, "submit")
    assert all(set(call) == {"tool", "arguments", "observation"} for call in solved["calls"])


def test_play(service_url):
    typed = "\nSELECT 6 *\\\n7 AS n\npython print(2 ** 10)\nsubmit nonsense\n"
    command = [*COMMAND, "play", "dev/E/0", "--workspace", service_url]
    result = subprocess.run(command, input=typed, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for shown in ("n\n42", "1024", "Reward 0.", "not 'nonsense'"):
        assert shown in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tasks", "--split", "valid"], "valid"),
        (["tasks", "--family", "Z"], "Z"),
        (["tasks", "--per-family", "0"], "--per-family"),
        (["tasks", "--taskset", "./mine"], "it is not a folder"),
        (["solve", "--taskset", "ops", "--family", "A"], "nor one of study, operations"),
        (["bench", "--taskset", "study", "--replay", "run"], "takes no --taskset"),
        (["train", "--dry-run", "--set", "tasksets="], "at least one task set"),
        (["play", "dev/A"], "dev/A"),
        (["solve", "--workspace", "8080"], "not a service's address"),
        (["serve", "--port", "70000"], "70000"),
        (["serve", "--set", "workspace.heap=1"], "workspace.heap_mb"),
        (["serve", "--host", "0.0.0.0"], TOKEN_VARIABLE),
        (["train", "--out", "~nobody-here/run", "--dry-run", "--set", "warm_start.left_out_kinds=wide"], "'wide'"),
        (["serve", "--config", "~nobody-here/a.yaml"], "a.yaml"),
        (["bench", "--replay", "no-such-run"], "no-such-run"),
        (["fly"], "fly"),
    ],
)
def test_refusals(run, arguments, cause):
    assert_refused(run(*arguments, **{TOKEN_VARIABLE: ""}), cause)


def test_a_busy_port(run):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        assert_refused(run("serve", "--port", port), f"port {port}: Address already in use")


def test_an_address_where_nothing_listens(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        result = run("solve", "--workspace", url, "--set", "workspace.patience_s=1")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == f"delta-world: No episode service answers at {url}."


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["solve"]])
def test_a_missing_java(run, command, tmp_path):
    result = run(*command, "--set", f"workspace.cache_dir={tmp_path}", JAVA_HOME=str(tmp_path))
    assert_refused(result, "Spark needs Java 17 or 21")
