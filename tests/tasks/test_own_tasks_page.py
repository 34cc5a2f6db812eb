"""docs/own-tasks.md, followed to the letter."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from services import COMMAND

import delta_world
from delta_world.service import client, launcher
from delta_world.service.protocol import TOKEN_VARIABLE
from delta_world.tasks import FAMILIES, TASKSETS, families_of

pytestmark = pytest.mark.xdist_group("workspace")

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "own-tasks.md").read_text(encoding="utf-8")


def last_block(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[-1]


def stated_in(prompt):
    patterns = r"(?:is|about) (\w+)[,.]", r"(workspace\.\w+\.\w+)", r"(?:whose|their) (\w+)"
    return [re.search(pattern, prompt)[1] for pattern in patterns]


@pytest.fixture(scope="module")
def own(running_workspace, tmp_path_factory):
    """One service for these tests, which `connect` starts. The example's `parameters` run on the tests' own Spark.

    It has `shop` because this process has loaded it, as a command would, and `mine` because `connect` names it.
    """
    folder, services, workspace = tmp_path_factory.mktemp("own"), [], running_workspace()
    shutil.copytree(ROOT / "examples" / "shop", folder / "shop")
    (folder / "mine").mkdir()
    (folder / "mine" / "scrub.py").write_text(last_block("python"), encoding="utf-8")

    @asynccontextmanager
    async def own_service(*arguments):
        async with launcher.own_service(*arguments) as service:
            services.append(service)
            yield service

    def shell(command):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {"PATH": path, TOKEN_VARIABLE: services[0].token}
        done = subprocess.run(command, shell=True, env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with (
        patch.dict(FAMILIES),
        patch.dict(TASKSETS),
        patch.object(client, "own_service", own_service),
        patch.object(workspace, "stop"),
        patch("delta_world.workspace.workspace.Workspace", return_value=workspace),
    ):
        families_of([str(folder / "shop")])
        with delta_world.connect(taskset=folder / "mine", cache_dir=folder / "cache") as world:
            yield SimpleNamespace(folder=folder, world=world, url=services[0].url, shell=shell)


def test_the_yaml_file_is_the_example_that_is_checked():
    assert last_block("yaml") == (ROOT / "examples" / "shop" / "forget.yaml").read_text()


def test_a_family_among_the_built_in_ones_joins_the_study(tmp_path):
    package = shutil.copytree(Path(delta_world.__file__).parent, tmp_path / "delta_world")
    (package / "tasks" / "families" / "erasure.py").write_text(last_block("python").replace('"scrub"', '"F"'))
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    listed = subprocess.run([*COMMAND, "tasks", "--per-family=1"], env=env, capture_output=True, text=True)
    assert "dev/F/0: erasure (F), lower_case" in listed.stdout, listed


def test_the_example_is_sound_and_its_instances_are_split(own):
    checked = own.shell(f"delta-world check shop --per-family=1 --workspace {own.url}")
    assert "3 of 3 families are sound" in checked
    assert "orders.csv is read as (id bigint, customer_id bigint, placed date," in checked
    listing = "delta-world tasks --taskset=shop --family=forget --json --set=workspace.cache_dir=cache --split="
    train, dev = (
        {json.loads(line)["prompt"] for line in own.shell(listing + split).splitlines()} for split in ("train", "dev")
    )
    assert (len(train), len(dev)) == (7, 3) and not train & dev


def test_a_connection_lists_and_plays_the_task_set_that_only_its_service_has_loaded(own):
    [task] = own.world.tasks(per_family=1)
    assert (task.id, task.taskset) == ("dev/scrub/0", "mine") and "scrub" not in FAMILIES
    with own.world.episode(task) as episode:
        value, table, column = stated_in(task.prompt)
        assert not episode.call("run_sql", query=f"DELETE FROM {table} WHERE lower({column}) = '{value}'").error
        assert episode.finish().reward == 1


def test_the_python_family_runs_on_spark(own):
    commands = last_block("sh").replace("http://127.0.0.1:8765", own.url).splitlines()
    listed, checked, solved_hard = map(own.shell, commands)
    value, table, column = stated_in(listed.partition("dev/scrub/1")[2])
    play = f"delta-world play dev/scrub/1 --taskset mine --workspace {own.url}"
    delete = f"DELETE FROM {table} WHERE {column} = '{value}'"
    shortcut = own.shell(f'echo "{delete}" | {play}')
    more = f"{delete.replace(column, f'lower({column})')}; COMMENT ON TABLE {table} IS 'erased'"
    commented = own.shell(f'echo "{more}" | {play}')
    assert re.findall(r"^dev/.*", listed, re.MULTILINE) == [
        "dev/scrub/0: scrub, lower_case",
        "dev/scrub/1: scrub, mixed_case",
    ]
    assert "scrub: the solution passes, and doing nothing fails (4 tried)." in checked
    assert "Solved 1 of 1." in solved_hard
    assert re.search(r"Reward 0\. .* 0 missing, 1 unexpected", shortcut)
    assert re.search(r"Reward 0\. The comment of .* changed", commented), "a new family has the rule of every task"
    assert not (own.folder / "mine" / "__pycache__").exists()
