"""docs/adding-a-family.md, followed to the letter in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from services import running_service

import delta_world

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "adding-a-family.md").read_text(encoding="utf-8")


def block(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return text


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    shutil.copytree(Path(delta_world.__file__).parent, checkout / "src" / "delta_world")
    (checkout / re.search(r"Save this as `(.*?)`", PAGE)[1]).write_text(block("python"), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PYTHONPATH": str(checkout / "src"), "PATH": path}


def shell(command, env):
    done = subprocess.run(command, shell=True, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_pages_commands_run_on_spark(env, tmp_path):
    with running_service(tmp_path, env) as service:
        commands = block("sh").replace("http://127.0.0.1:8765", service.url).splitlines()
        listed, solved, solved_hard, idle = (shell(command, env) for command in commands)
        value, table, column = (
            re.search(pattern, listed.partition("dev/F/1")[2])[1]
            for pattern in (r"(?:is|about) (\w+)[,.]", r"(workspace\.\w+\.\w+)", r"(?:whose|their) (\w+)")
        )
        delete = f"DELETE FROM {table} WHERE {column} = '{value}'"
        shortcut = shell(f'echo "{delete}" | delta-world play dev/F/1 --workspace {service.url}', env)
        more = f"{delete.replace(column, f'lower({column})')}; COMMENT ON TABLE {table} IS 'erased'"
        commented = shell(f'echo "{more}" | delta-world play dev/F/1 --workspace {service.url}', env)
    assert re.search(r"Reward 0\. .* was given a comment", commented), "a new family has the rule of every task"
    assert re.findall(r"^dev/.*", listed, re.MULTILINE) == [
        "dev/F/0: erasure (F), lower_case",
        "dev/F/1: erasure (F), mixed_case",
    ]
    assert "Solved 2 of 2." in solved
    assert "Solved 1 of 1." in solved_hard
    assert re.search(r"Reward 0\. .* 0 missing, 2 unexpected", idle)
    assert re.search(r"Reward 0\. .* 0 missing, 1 unexpected", shortcut)


def test_the_family_passes_the_checks_of_every_family(env):
    names = [
        "test_every_instance_is_well_formed_and_in_one_split_only[F]",
        "test_a_solver_is_told_only_what_the_prompt_states[F]",
        "test_no_pool_word_is_in_fixed_text",
        "test_no_two_kinds_share_a_name",
    ]
    tests = " ".join(f"'tests/tasks/test_catalog.py::{name}'" for name in names)
    assert "4 passed" in shell(f"python -m pytest -q -p no:cacheprovider {tests}", env)
