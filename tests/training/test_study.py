"""A whole study of a real tiny model on real Spark."""

import json
import shutil

import psutil
import pytest
from lab import distance, rollouts

from delta_world.cli.main import main
from delta_world.core.formats import read_record
from delta_world.core.run_folder import RunFolder
from delta_world.workflows.study import study as study_module

NAMES = [f"{arm}-seed-{seed}" for seed in (42, 43) for arm in ("grpo", "echo-0.02")]


def command(lab, out, *more):
    settings = lab.arguments(out, "eval.samples=4")[1:]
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


def test_it_starts_one_service_with_the_optimizing_compiler(lab, tmp_path, monkeypatch):
    servers, train = [], study_module.train

    async def watched(*arguments, **options):
        children = psutil.Process().children(recursive=True)
        servers.extend((c.pid, *c.cmdline()) for c in children if c.name() == "java" and c not in earlier)
        return await train(*arguments, **options)

    earlier = psutil.Process().children(recursive=True)
    monkeypatch.setattr(study_module, "train", watched)
    recipe = tmp_path / "recipe.json"
    recipe.write_text(lab.settings("train.steps=1", "eval.samples=1").model_dump_json(exclude={"workspace"}))
    own = [f"--config={recipe}", f"--set=workspace.cache_dir={tmp_path / 'cache'}", f"--out={tmp_path / 'study'}"]
    assert main(["study", *own, "--arm=grpo", "--seeds=1"]) == 0

    first, second = servers
    assert first == second
    assert "-XX:+UseParallelGC" in first and "-XX:TieredStopAtLevel=1" not in first
