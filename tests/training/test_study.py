"""A whole study of a real tiny model."""

import json
import shutil

import pytest
from lab import distance, rollouts

from delta_world.cli.main import main
from delta_world.core.formats import read_record
from delta_world.core.run_folder import RunFolder
from delta_world.workflows import study as study_module
from delta_world.workspace.spark_conf import PROFILES

NAMES = [f"{arm}-seed-{seed}" for seed in (42, 43) for arm in ("grpo", "echo-0.02")]


def command(lab, out, *more):
    scored = f"eval.world_model_episodes={lab.s0.evaluation_rollouts(0)}"  # One episode, in place of the usual 40.
    settings = lab.arguments(out, "eval.samples=2", "train.rollouts=4", scored)[1:]
    return ["study", *settings, "--arm=grpo", "--arm=echo-0.02", "--seeds=2", "--steps=1", "--json", *more]


@pytest.fixture(scope="module")
def study(lab, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    assert main(command(lab, out)) == 0
    return out


def test_runs_share_s0_and_a_seeds_arms_their_first_step(lab, study):
    runs = [RunFolder(study / name) for name in NAMES]
    assert [read_record(run.summary)["seed"] for run in runs] == [42, 42, 43, 43]
    assert {distance(run.start, lab.s0.start) for run in runs} == {0}
    grpo, echo, other_seed, _ = ([rollout.tokens for rollout in rollouts(run, 1)] for run in runs)
    assert grpo == echo != other_seed


def test_it_resumes_and_compares_on_both_splits(lab, study, capsys):
    finished = RunFolder(study / NAMES[0]).summary.stat().st_mtime_ns
    shutil.rmtree(study / NAMES[-1])
    capsys.readouterr()
    assert main(command(lab, study)) == 0

    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert sum(record["event"] == "step" for record in records) == 1
    assert RunFolder(study / NAMES[0]).summary.stat().st_mtime_ns == finished
    arms = [(record["split"], record["arm"]) for record in records if record["event"] == "arm"]
    assert arms == [(split, arm) for split in ("dev", "test-ood-hard") for arm in ("S0", "grpo", "echo-0.02")]
    assert sorted(page.name for page in study.glob("*.html")) == ["compare-dev.html", "compare-test-ood-hard.html"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--arm=sarsa", "sarsa"),
        ("--seeds=0", "one seed"),
        ("--steps=0", "train.steps"),
        ("--set=train.save=no", "save"),
    ],
)
def test_a_study_that_cannot_be_done_is_refused_before_any_run(lab, tmp_path, capsys, option, cause):
    assert main(command(lab, tmp_path / "study", option)) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_a_folder_that_holds_something_else_is_left_alone(lab, capsys):
    assert main(command(lab, lab.s0.path)) == 2
    assert "holds no study" in capsys.readouterr().err


def test_it_opens_one_workspace_for_all_its_runs_with_the_profile_for_long_work(lab, study, tmp_path, monkeypatch):
    profiles, given, open_environment = [], [], study_module.open_environment

    async def note(*_, environment):
        given.append(environment)

    def opened(workspace):
        profiles.append(workspace.profile)
        return open_environment(workspace)

    monkeypatch.setattr(study_module, "open_environment", opened)
    monkeypatch.setattr(study_module, "train", note)
    monkeypatch.setattr(study_module, "evaluate", note)
    recipe = tmp_path / "recipe.json"
    recipe.write_text(lab.settings().model_dump_json(exclude={"workspace": {"profile"}}))
    arguments = [f"--config={recipe}" if word.startswith("--config") else word for word in command(lab, study)]
    assert main(arguments) == 0
    assert len(given) == 5 * 3 and given[0] and all(environment is given[0] for environment in given)
    assert profiles == ["long"]
    assert "-XX:TieredStopAtLevel=1" in set(PROFILES["fast"].java_options) - set(PROFILES["long"].java_options)
