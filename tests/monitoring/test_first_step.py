"""The rule on step 1, against simulated runs. DELTA_WORLD_TEST_FIRST_STEPS sets how many healthy ones there are."""

import os
from pathlib import Path

import numpy as np
import pytest
from rollouts import rollout

from delta_world.core.settings import Settings
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.history import History
from delta_world.monitoring.rules.start import first_step
from delta_world.monitoring.significance import expected_reward
from delta_world.tasks import FAMILIES, TASKSETS, kind_of, task_ids
from delta_world.training import schedule

KINDS = [kind for family in TASKSETS["study"] for kind in FAMILIES[family].kinds]

# Tasks a family and samples of each in the evaluation, then prompts and rollouts of each in the step.
SHAPES = {"study": (40, 4, 8, 8), "cpu": (20, 4, 8, 32), "small evaluation": (2, 2, 8, 8), "large step": (10, 4, 40, 8)}


def tally(task, kept, passed):
    return {"task": task, "family": task.split("/")[1], "kind": kind_of(task), "kept": kept, "passed": int(passed)}


def simulate(random, shape, mean):
    """An evaluation and step 1, from one policy. Kinds differ, some are never solved, and so do a kind's tasks."""
    per_family, samples, prompts, rollouts = shape
    spread = random.choice([1, 3, 100])
    means = {kind: random.beta(spread * mean, spread * (1 - mean)) * (random.random() > 0.15) for kind in KINDS}
    strength = random.choice([0.05, 0.5, 2, 100])

    def play(task, count):
        own = np.clip(means[kind_of(task)], 1e-6, 1 - 1e-6)
        # A task is easy or hard in a way that the rule's own model does not assume.
        if strength == 2:
            rate = own + random.choice([-1, 1]) * min(own, 1 - own)
        else:
            rate = random.beta(strength * own, strength * (1 - own))
        return tally(task, count, random.binomial(count, rate))

    settings = Settings(seed=int(random.integers(10**6)), train={"prompts": prompts})
    start = [play(task, samples) for task in task_ids("dev", per_family=per_family)]
    return start, [play(task, rollouts) for task in schedule.prompts(settings, 1)]


def stops(start, step):
    history = History(Settings(), [{"step": 1, "groups": step}], [], {"pass_at_1": 0}, start)
    report = Reporter("first_step", "stop", 1, [[rollout(0.0), rollout(1.0)]], Path())
    first_step(history, report)
    return bool(report.findings)


def test_healthy_first_steps_are_stopped_in_under_1_percent():
    random, each = np.random.default_rng(0), int(os.environ.get("DELTA_WORLD_TEST_FIRST_STEPS", 400)) // len(SHAPES)
    stopped = {
        name: sum(stops(*simulate(random, shape, random.choice([0.05, 0.28, 0.5, 0.9]))) for _ in range(each))
        for name, shape in SHAPES.items()
    }
    print(f"false stops in {each} of each shape: {stopped}")
    assert sum(stopped.values()) / (each * len(SHAPES)) < 0.01


def study_start():
    """A pass@1 of 0.24, with about 60% of groups of 8 mixed."""
    passes = [0, 0, 1, 0, 2, 1, 0, 3, 1, 0, 2, 0, 1, 0, 4, 1, 0, 2, 0, 1, 0, 1, 3, 0, 1]
    return [tally(task, 4, passes[index % 25]) for index, task in enumerate(task_ids("dev"))]


@pytest.mark.parametrize(("passes", "stopped"), [(17, False), (20, False), (21, False), (0, True), (44, True)])
def test_the_studys_first_steps_pass_and_a_broken_one_does_not(passes, stopped):
    step = [tally(task, 8, (passes + slot) // 8) for slot, task in enumerate(schedule.prompts(Settings(), 1))]
    assert stops(study_start(), step) == stopped


def test_the_expectation_follows_the_steps_own_kinds_and_the_size_of_the_evaluation():
    start = [tally(task, 4, 4 * (kind_of(task) == "unclustered")) for task in task_ids("dev", ["D"])]
    easy, hard = ([tally(f"train/D/{2 * n + odd}", 8, 0) for n in range(8)] for odd in (0, 1))
    assert expected_reward(start, hard).high < 0.5 < expected_reward(start, easy).low
    assert expected_reward(start[:2], easy).low < 0.1
    assert expected_reward([], easy) is None
