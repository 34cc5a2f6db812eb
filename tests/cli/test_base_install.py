"""The commands with only what `pip install .` gives, in a terminal that shows only ASCII."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from compared_runs import finished_run, played
from rollouts import rollout

from delta_world.rollout.messages import opening_messages
from delta_world.tasks import get_task

EXTRAS = ("anthropic", "huggingface_hub", "kubernetes", "openai", "safetensors", "torch", "transformers", "wandb")
SCRIPT = f"""
import contextlib, io, json, sys
sys.modules.update(dict.fromkeys({EXTRAS}))
from delta_world.cli.main import main

results = {{}}
for command in sys.argv[1:]:
    out, err = io.TextIOWrapper(io.BytesIO(), "ascii"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(command.split())
    out.seek(0)
    results[command] = status, out.read(), err.getvalue()
print(json.dumps(results))
"""
REFUSED = {
    "train --out new": "train",
    "study --out new": "train",
    "sft episodes.jsonl --out new": "train",
    "pilot --out new": "train",
    "pilot a --out new": "train",
    "eval a --split test-id --per-family 2": "train",
    "eval hf:some/model --out new": "train",
    "doctor": "train",
    "eval anthropic:m --out new": "api",
    "teach --teacher openai:m --out new": "api",
}
WORKING = {
    "compare a b": "Paired differences",
    "compare a b --json": '"event": "difference"',
    "audit b --json": '"solvable": 1',
    "teach --out episodes.jsonl --family E --per-family 1 --json": '"episodes": 1',
    "report a": "Wrote",
    "export a --out exported": "exported",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("base")


@pytest.fixture(scope="module")
def results(folder, sqlite_url):
    rates = {"E": 1.0}
    [_, *solved] = played(rates)
    failed = rollout(0.0, task="dev/E/0", kind="count", messages=opening_messages(get_task("dev/E/0").prompt))
    finished_run(folder / "a", "grpo", 1, rates)
    finished_run(folder / "b", "echo-0.02", 1, rates, groups=[[failed] * 2, *solved])
    shutil.copy(folder / "b" / "evals" / "step-000002.jsonl.gz", folder / "b" / "evals" / "step-000000.jsonl.gz")
    given = {
        command: f"{command} --workspace {sqlite_url}" if command.startswith(("audit", "teach")) else command
        for command in [*(f"{command} --json" for command in REFUSED), *WORKING]
    }
    env = os.environ | {"JAVA_HOME": str(folder / "no-java")}
    done = subprocess.run([sys.executable, "-c", SCRIPT, *given.values()], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return dict(zip(given, json.loads(done.stdout).values(), strict=True))


@pytest.mark.parametrize("command", REFUSED)
def test_what_needs_an_extra_names_it_and_leaves_nothing(results, folder, command):
    status, out, err = results[f"{command} --json"]
    assert (status, out, err.count("delta-world: ")) == (2, "", 1), err
    assert f'pip install ".[{REFUSED[command]}]"' in err
    assert not (folder / "new").exists()


@pytest.mark.parametrize("command", WORKING)
def test_the_rest_works(results, command):
    status, out, err = results[command]
    assert status == 0 and WORKING[command] in out, out + err
    if "--json" in command:
        assert all(isinstance(json.loads(line), dict) for line in out.splitlines())
