"""Every release must open what earlier ones stored.

`0d2ab0f.tar.xz` is a whole run folder, as that release's `train` and `eval --split test-id` wrote it, on version 1 of
the tasks. Its model is a Llama of one layer and width 16, which calls tools and solves nothing.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from lab import column, distance

from delta_world.cli.main import main
from delta_world.core.formats import read_rollout_groups
from delta_world.core.run_folder import RunFolder
from delta_world.monitoring.findings import read_findings
from delta_world.monitoring.metrics import measure
from delta_world.report.runs import read_runs
from delta_world.training import lines

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(STORED / "0d2ab0f.tar.xz", tmp_path)
    return RunFolder(tmp_path / "run")


@pytest.fixture
def command(sqlite_url, capsys):
    """Gives the JSON lines of a command that must succeed, or the message of one that must be refused."""

    def command(line, status=0):
        words = shlex.split(line)
        service = [] if words[0] == "compare" else [f"--set=workspace.url={sqlite_url}"]
        capsys.readouterr()
        found, (out, err) = main([*words, *service, "--json"]), capsys.readouterr()
        assert found == status, out + err
        return err if status == 2 else [json.loads(record) for record in out.splitlines()]

    return command


def test_a_released_run_that_is_finished_prints_its_result(released, command):
    [summary] = command("train --config run/settings.json --out run")
    assert (summary["event"], summary["arm"], summary["steps"]) == ("summary", "echo-0.02", 2)


def test_its_rollouts_give_its_metrics(released):
    for line in released.read_metrics():
        metrics = measure(list(read_rollout_groups(released.rollouts(line["step"]))))
        for name in ("reward", "mixed_share", "observation_loss", "max_logprob_gap"):
            assert metrics[name] == pytest.approx(line[name])


def test_no_gain_is_claimed_across_versions_of_the_tasks(released, command):
    *_, summary = command("train --config run/settings.json --out run --steps 3")
    last_lines = lines.summary(summary, released)
    assert "cannot be compared" in last_lines and "95% interval" not in last_lines
    assert [finding.step for finding in read_findings(released) if finding.rule == "no_gain"] == [2]
    assert read_runs([released])[0].gain() is None


def test_a_released_run_resumes_from_its_weights_and_optimizer_state(released, command):
    before = released.read_metrics()
    *_, summary = command("train --config run/settings.json --out run --steps 3")
    assert (summary["event"], summary["steps"], column(released, "step")) == ("summary", 3, [1, 2, 3])
    assert released.read_metrics()[:2] == before
    step = distance(released.model, released.checkpoint_model(2))
    assert 0 < step < distance(released.model, released.start)
    assert [evaluation["step"] for evaluation in released.read_evaluations()] == [0, 2, 3]


def test_a_released_run_has_a_report(released):
    released.report.unlink()
    assert main(["report", "run"]) == 0
    page = released.report.read_text()
    assert "echo-0.02" in page and "no better than" in page, "its arm, and its stored warning"


@pytest.mark.parametrize("split", ["dev", "test-id"])
def test_a_released_run_is_compared_by_its_stored_evaluations(command, released, split):
    arm = command(f"compare run --split {split}")[0]
    assert (arm["event"], arm["arm"], arm["step"], arm["instances"]) == ("arm", "echo-0.02", 2, 2)


def test_a_released_run_is_compared_with_a_new_one_once_it_is_evaluated_again(released, command):
    command("train --config run/settings.json --out new --arm grpo --start run")
    assert "version 1 of the tasks" in command("compare run new", status=2)
    for name in ("run", "new"):
        assert command(f"eval {name} --split dev")[0]["family"] == "E"
    assert {"grpo", "echo-0.02"} <= {record["arm"] for record in command("compare run new") if record["event"] == "arm"}


def test_eval_does_not_need_the_episodes_of_an_earlier_version(released, command):
    released.evaluation_rollouts(2).write_bytes(b"cut short")
    assert command("eval run --split dev")[0]["instances"] == 2


def test_a_released_run_is_audited_but_its_older_tasks_are_not_proved_solvable(released, command):
    records = command("audit run", status=1)
    assert "unproved" in [record["event"] for record in records]
