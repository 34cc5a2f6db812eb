"""docs/own-tasks.md, followed to the letter."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from services import COMMAND, running_service

import delta_world

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "own-tasks.md").read_text(encoding="utf-8")


def last_block(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[-1]


def test_the_yaml_file_is_the_example_that_is_checked():
    assert last_block("yaml") == (ROOT / "examples" / "shop" / "forget.yaml").read_text()


def test_a_family_among_the_built_in_ones_joins_the_study(tmp_path):
    package = shutil.copytree(Path(delta_world.__file__).parent, tmp_path / "delta_world")
    (package / "tasks" / "families" / "erasure.py").write_text(last_block("python").replace('"scrub"', '"F"'))
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    listed = subprocess.run([*COMMAND, "tasks", "--per-family=1"], env=env, capture_output=True, text=True)
    assert "dev/F/0: erasure (F), lower_case" in listed.stdout, listed


def test_the_python_family_runs_on_spark(tmp_path):
    def shell(command):
        done = subprocess.run(command, shell=True, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "scrub.py").write_text(last_block("python"), encoding="utf-8")
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    with running_service(tmp_path, arguments=["--taskset", str(tmp_path / "mine")]) as service:
        commands = last_block("sh").replace("http://127.0.0.1:8765", service.url).splitlines()
        listed, checked, solved_hard = map(shell, commands)
        value, table, column = (
            re.search(pattern, listed.partition("dev/scrub/1")[2])[1]
            for pattern in (r"(?:is|about) (\w+)[,.]", r"(workspace\.\w+\.\w+)", r"(?:whose|their) (\w+)")
        )
        play = f"delta-world play dev/scrub/1 --taskset mine --workspace {service.url}"
        delete = f"DELETE FROM {table} WHERE {column} = '{value}'"
        shortcut = shell(f'echo "{delete}" | {play}')
        more = f"{delete.replace(column, f'lower({column})')}; COMMENT ON TABLE {table} IS 'erased'"
        commented = shell(f'echo "{more}" | {play}')
    assert re.findall(r"^dev/.*", listed, re.MULTILINE) == [
        "dev/scrub/0: scrub, lower_case",
        "dev/scrub/1: scrub, mixed_case",
    ]
    assert "scrub: the solution passes, and doing nothing fails (4 tried)." in checked
    assert "Solved 1 of 1." in solved_hard
    assert re.search(r"Reward 0\. .* 0 missing, 1 unexpected", shortcut)
    assert re.search(r"Reward 0\. The comment of .* changed", commented), "a new family has the rule of every task"
    assert not (tmp_path / "mine" / "__pycache__").exists()
