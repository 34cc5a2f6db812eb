from collections import Counter

import pytest

from delta_world.core.settings import load_settings
from delta_world.tasks import FAMILIES, families_of, kind_of, task_ids
from delta_world.training import schedule


def settings(*overrides):
    return load_settings(overrides=["train.prompts=8", "train.rollouts=8", *overrides])


def prompts(steps, *overrides):
    chosen = settings(*overrides)
    return [task for step in range(1, steps + 1) for task in schedule.prompts(chosen, step)]


def episodes(chosen, step):
    return schedule.episodes(chosen, step, schedule.prompts(chosen, step))


def rates_of(steps, warmup, cooldown, minibatches=1):
    ramps = [f"train.steps={steps}", f"train.warmup_steps={warmup}", f"train.cooldown_steps={cooldown}"]
    chosen = settings("train.learning_rate=1", *ramps)
    return [rate for step in range(1, steps + 1) for rate in schedule.learning_rates(chosen, step, minibatches)]


def test_episodes_depend_on_the_seed_and_step_alone():
    first = episodes(settings(), 3)
    assert episodes(settings("arm=echo-0.02", "train.steps=500", "warm_start.per_family=3"), 3) == first
    assert not set(prompts(90)) & set(prompts(90, "seed=43"))


@pytest.mark.parametrize("tasksets", ["study", "operations", "study,operations"])
def test_prompts_are_new_balanced_and_not_the_teachers(tasksets):
    families = families_of(tasksets.split(","))
    tasks = prompts(15 * len(families), f"tasksets={tasksets}")
    assert len(set(tasks)) == len(tasks)
    assert Counter((task.split("/")[1], kind_of(task)) for task in tasks) == {
        (family, kind): pytest.approx(120 / len(FAMILIES[family].kinds), abs=1)
        for family in families
        for kind in FAMILIES[family].kinds
    }
    assert not set(tasks) & set(task_ids("train", families, per_family=1000))


def test_families_narrow_the_prompts_in_any_order():
    assert prompts(2, "train.families=E,C") == prompts(2, "train.families=C,E,C")
    assert {task.split("/")[1] for task in prompts(2, "train.families=E,C")} == {"C", "E"}


def test_fixed_tasks_go_round_with_a_seed_for_every_rollout():
    fixed = settings("train.tasks=train/E/0,train/E/1,train/C/0", "train.prompts=2")
    assert [schedule.prompts(fixed, step) for step in (1, 2)] == [
        ["train/E/0", "train/E/1"],
        ["train/C/0", "train/E/0"],
    ]
    assert len({seed for step in (1, 2) for group in episodes(fixed, step) for _, seed in group}) == 32


def test_the_learning_rate_warms_up():
    rates = rates_of(steps=5, warmup=4, cooldown=0)
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1])
    assert rates_of(steps=1, warmup=0, cooldown=0, minibatches=3) == [1, 1, 1]


def test_the_rate_moves_at_every_minibatch_of_a_step():
    assert rates_of(steps=4, warmup=1, cooldown=2, minibatches=2) == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_demonstrations_are_new_at_every_step_and_half_are_of_the_familys_other_kinds():
    family, chosen = "double_load", settings("tasksets=operations")
    shown = [task for step in range(1, 31) for task in schedule.demonstrations(chosen, step, family, "resent")]
    kinds = Counter(map(kind_of, shown))
    assert (len(set(shown)), kinds["resent"], set(kinds)) == (120, 60, set(FAMILIES[family].kinds))
    assert all(task.startswith(f"train/{family}/") for task in shown)
    assert schedule.demonstrations(settings("seed=7"), 1, family, "resent") == shown[:4]


def test_every_evaluated_step_has_a_checkpoint():
    chosen = settings("train.steps=35", "eval.every=15", "train.checkpoint_every=10")
    assert [step for step in range(36) if schedule.evaluates(chosen, step)] == [0, 15, 30, 35]
    assert [step for step in range(1, 36) if schedule.checkpoints(chosen, step)] == [10, 15, 20, 30, 35]


@pytest.mark.parametrize(("steps", "rates"), [(5, [0.5, 1, 1, 1, 0.5]), (2, [1, 1]), (1, [1])])
def test_the_rate_cools_down_and_a_short_run_still_reaches_it(steps, rates):
    assert rates_of(steps, warmup=2, cooldown=2) == rates
