"""What `train` does without a model or a Spark server."""

import json
import subprocess
import sys

import pytest

from delta_world.cli.main import main
from delta_world.core.settings import load_settings

WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None)
from delta_world.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def _no_java_and_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no-java"))


def without_torch(*arguments):
    return subprocess.run([sys.executable, "-c", WITHOUT_TORCH, "train", *arguments], capture_output=True, text=True)


def test_a_dry_run_needs_no_torch_or_java_and_flags_win(tmp_path):
    done = without_torch("--arm=echo-0.02", "--steps=3", "--set=train.steps=5", "--out=run", "--dry-run", "--json")
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", 1)
    assert json.loads(done.stdout) == load_settings(overrides=["arm=echo-0.02", "train.steps=3"]).model_dump(
        mode="json"
    )
    assert list(tmp_path.iterdir()) == []


def test_a_dry_runs_text_works_as_a_config(tmp_path, capsys):
    assert main(["train", "--dry-run", "--start", "[odd]: name"]) == 0
    (tmp_path / "resolved.yaml").write_text(capsys.readouterr().out)
    assert load_settings(config="resolved.yaml").train.start == tmp_path / "[odd]: name"


def test_a_missing_torch_is_refused(tmp_path):
    done = without_torch("--out", "run")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "[train]" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out run", "Java"),
        ("--steps 1", "--out"),
        ("--out run --arm ppo", "no arm named 'ppo'"),
        ("--dry-run --json --arm ppo", "no arm named 'ppo'"),
        ("--out run --preset tpu", "no preset named 'tpu'"),
        ("--dry-run --preset gpu --set train.overlap=true", "Set sampler.sleep=false"),
        ("--out run --steps ten", "train.steps"),
        ("--out run --set train.families=A,Z", "'Z'"),
        ("--out run --set train.tasks=E0", "not a task id"),
        ("--out run --set train.tasks=dev/E/0", "held out"),
        ("--out run --start absent", "does not exist"),
        ("--out run --start .", "neither a run nor a model folder"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(tmp_path, capsys, arguments, message):
    assert main(["train", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert list(tmp_path.iterdir()) == []
