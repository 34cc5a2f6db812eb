"""Every release must open the runs in `stored/`: one real run for each format, without its weights."""

import json
import shutil
from pathlib import Path

import pytest

from delta_world.cli.main import main
from delta_world.core.formats import read_rollouts
from delta_world.core.resume import claim, rewind
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.monitoring.metrics import measure
from delta_world.report import write_report


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def run(request, tmp_path):
    return RunFolder(shutil.copytree(request.param, tmp_path / "run"))


def test_the_command_prints_its_result(run, capsys):
    assert main(["train", "--config", str(run.settings), "--out", str(run.path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["event"], summary["arm"], summary["steps"]) == ("summary", "echo-0.02", 2)


def test_it_can_be_continued(run):
    settings = load_settings(config=run.settings, overrides=["train.steps=5"])
    with claim(run.path, settings) as folder:
        assert rewind(folder, settings)["train.steps"] == {"from": 2, "to": 5}
    assert (run.last_checkpoint(), len(run.read_metrics()), len(run.read_evaluations())) == (2, 2, 3)


def test_its_rollouts_give_its_metrics(run):
    for line in run.read_metrics():
        stored = list(read_rollouts(run.rollouts(line["step"])))
        figures = measure([[rollout for group, rollout in stored if group == number] for number in (0, 1)])
        for name in ("reward", "mixed_share", "observation_loss", "max_logprob_gap"):
            assert figures[name] == pytest.approx(line[name])


def test_its_report_can_be_made_and_shows_markup_as_text(run):
    run.settings.write_text(run.settings.read_text().replace("echo-0.02", "<script>"))
    write_report(run)
    page = run.report.read_text()
    assert "<td>2</td><td>0.250</td>" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
