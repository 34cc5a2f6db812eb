"""The evaluator's record, its reader, and the Python API. No model is needed."""

import subprocess
import sys
from dataclasses import replace

import pytest
from compared_runs import as_first_released, finished_run
from rollouts import rollout

import delta_world
from delta_world import Progress, UserError, load_settings, read_evaluation
from delta_world.core.errors import InfrastructureError
from delta_world.evaluation.evaluator import Evaluator
from delta_world.evaluation.summary import summarize
from delta_world.rollout.loop import Played


def group(task, *rewards):
    return [rollout(reward, task=task) for reward in rewards]


class Seeds:
    """An agent that notes each episode's seed. It loses those of family E's second sample."""

    def __init__(self):
        self.episodes = []

    async def run(self, episodes, on_done):
        self.episodes += episodes
        for index, (task, _) in enumerate(episodes):
            on_done(index, Played(rollout(None if "/E/" in task and index % 2 else 1.0, task=task), None))


async def played(families):
    evaluator = Evaluator("dev", load_settings(overrides=["eval.per_family=1", "eval.samples=2"]), Progress(), families)
    await evaluator.play(agent := Seeds())
    return evaluator, agent.episodes


def test_each_task_counts_once_and_an_environment_error_is_no_failure():
    groups = [group("dev/A/0", 1, 1, None), group("dev/A/1", *[0] * 7), group("dev/A/2", None, None)]
    summary = summarize([*groups, group("dev/E/0", 1, 1)])
    assert (summary["pass_at_1"], summary["instances"], summary["environment_errors"]) == (pytest.approx(2 / 3), 3, 3)
    assert {family: own["pass_at_1"] for family, own in summary["families"].items()} == {"A": 0.5, "E": 1}


async def test_an_evaluation_that_lost_much_of_a_family_gives_no_record():
    evaluator, _ = await played("AE")
    with pytest.raises(InfrastructureError, match=r"1 of 2 episodes of data quality \(E\).*The server went away"):
        evaluator.record({}, "rollouts.jsonl.gz")


async def test_a_tasks_seeds_do_not_depend_on_the_other_tasks():
    (_, both), (_, alone) = await played("AE"), await played("E")
    assert alone == both[2:]
    assert len({seed for _, seed in both}) == 4


def test_the_first_releases_record_is_upgraded_on_reading(tmp_path):
    run = finished_run(tmp_path, "grpo", 3, {"A": 0.25, "C": 0.5}, "agent.max_turns=5")
    today = read_evaluation(run)
    stored = (as_first_released(run) / "evals" / "step-000002.json").read_bytes()
    upgraded = read_evaluation(run)

    assert upgraded.conditions == today.conditions | {"tasks_version": 1}
    assert replace(upgraded, record={}, conditions={}) == replace(today, record={}, conditions={})
    for key in ("model", "model_digest", "seed", "low", "high", "pass_at_k", "families", "by_instance"):
        assert upgraded.record[key] == today.record[key]
    assert (run / "evals" / "step-000002.json").read_bytes() == stored
    (run / "model" / "model.safetensors").write_text("another")
    with pytest.raises(UserError, match="no evaluation of its present model"):
        read_evaluation(str(run))


def test_the_package_loads_its_public_names_on_first_use_and_without_torch():
    code = (
        "import sys, delta_world; print(*(name for name in sys.modules if name.startswith(('delta_world', 'numpy'))));"
        "sys.modules.update(torch=None, transformers=None, pyspark=None); from delta_world import *;"
        "public = evaluate, read_evaluation, load_settings, open_environment, Progress, UserError;"
        "print(*(each.__name__ for each in public))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        "delta_world",
        "evaluate read_evaluation load_settings open_environment Progress UserError",
    ]
    assert not hasattr(delta_world, "evaluated")
