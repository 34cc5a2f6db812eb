"""The guard on simulated runs of 20 families that all name their kinds alike, with the `h200` preset's sizes.

DELTA_WORLD_TEST_FAMILY_RUNS sets how many runs each test simulates.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rollouts import rollout

from delta_world.core.settings import load_settings
from delta_world.evaluation.readiness import judge
from delta_world.monitoring.catalog import METRICS
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.history import History
from delta_world.monitoring.metrics import add_step, summarize
from delta_world.monitoring.rules import start, trends

RUNS = int(os.environ.get("DELTA_WORLD_TEST_FAMILY_RUNS", 5))
SETTINGS = load_settings("h200")
FAMILIES = [f"family_{number}" for number in range(20)]
KINDS = ["first", "second", "third", "fourth", "combined"]
LOST = FAMILIES[7]


class Simulated:
    """A policy with a pass rate for each family. Its tasks differ much, as real ones do."""

    def __init__(self, seed, **rates):
        self.random = np.random.default_rng(seed)
        self.rates = {family: self.random.uniform(0.05, 0.8) for family in FAMILIES} | rates
        self.surprise = 0.3
        self.history = History(SETTINGS, start={"pass_at_1": 0.4}, start_tallies=self.evaluation())

    def group(self, family, number, size):
        rate = self.rates[family]
        passed = int(self.random.binomial(size, rate and self.random.beta(2 * rate, 2 * (1 - rate))))
        about = {"task": f"train/{family}/{number}", "family": family, "kind": KINDS[number % len(KINDS)]}
        surprise = self.surprise * self.random.uniform(0.8, 1.2)
        return {**about, "kept": size, "passed": passed, "habits": {"key": passed}, "surprise": surprise}

    def evaluation(self):
        size = SETTINGS.eval
        return [self.group(family, number, size.samples) for family in FAMILIES for number in range(size.per_family)]

    def next_groups(self):
        done, prompts = len(self.history.steps), self.history.settings.train.prompts
        turns = (divmod(turn, len(FAMILIES)) for turn in range(done * prompts, (done + 1) * prompts))
        return [self.group(FAMILIES[place], lap + place, SETTINGS.train.rollouts) for lap, place in turns]

    def steps(self, count, rule=trends.lost_family):
        found = []
        for _ in range(count):
            groups, steps = self.next_groups(), self.history.steps
            reward = sum(group["passed"] for group in groups) / sum(group["kept"] for group in groups)
            steps.append({"step": len(steps) + 1, "groups": groups, "reward": reward})
            found += self.check(rule, groups)
        return found

    def check(self, rule, groups, *arguments):
        shown = [[rollout(reward, task=group["task"]) for reward in (0.0, 1.0)] for group in groups]
        report = Reporter(rule.__name__, "warn", len(self.history.steps), shown, Path())
        rule(self.history, report, *arguments)
        return report.findings


@pytest.mark.parametrize(("rate", "within"), [(0.8, 20), (0.5, 40)])
def test_a_lost_family_is_named(rate, within):
    delays = []
    for seed in range(RUNS):
        run = Simulated(seed, **{LOST: rate})
        run.steps(30, rule=start.first_step)
        run.rates[LOST] = 0
        delays += [found.step - 30 for found in run.steps(within) if found.subject == LOST][:1]
    print(f"a fall from {rate} was named within {within} steps in {len(delays)} of {RUNS}, median {np.median(delays)}")
    assert len(delays) >= 0.95 * RUNS


def test_a_fall_in_all_families_is_named_before_any_one_shows_it():
    delays = []
    for seed in range(RUNS):
        run = Simulated(seed)
        run.steps(3, rule=start.first_step)
        run.rates = {family: rate / 4 for family, rate in run.rates.items()}
        delays += [found.step - 3 for found in run.steps(8) if found.subject == "all"][:1]
    print(f"a fall to a quarter was named within 8 steps in {len(delays)} of {RUNS}, median {np.median(delays)}")
    assert len(delays) >= 0.95 * RUNS


def test_it_is_named_in_the_first_steps_of_a_run_with_no_evaluation():
    run = Simulated(0, **dict.fromkeys(FAMILIES, 0.5))
    run.history = History(load_settings("h200", overrides=["train.prompts=64"]))
    assert not run.steps(1)
    run.rates = dict.fromkeys(FAMILIES, 0.02)
    assert "all" in [found.subject for found in run.steps(1)]


def test_healthy_runs_seldom_have_a_false_alarm():
    alarms = 0
    for seed in range(RUNS):
        run, found = Simulated(seed), []
        for _ in range(3):
            found += run.steps(30)
            found += run.check(trends.lost_on_dev, dev := run.evaluation(), run.history.last, dev)
        alarms += bool(found)
    print(f"{alarms} of {RUNS} healthy runs of 90 steps had a false alarm")
    assert alarms <= 0.05 * RUNS


def test_after_a_stop_a_family_is_judged_on_new_steps_alone():
    run = Simulated(0, **{LOST: 0.9})
    run.rates[LOST] = 0
    run.history.findings = [replace(found, level="stop") for found in run.steps(40)[-1:]]
    assert [found.subject for found in run.history.findings] == [LOST]
    assert run.steps(15) == []
    assert LOST in [found.subject for found in run.steps(5)]


def test_a_familys_key_command_that_fades_is_named(monkeypatch):
    monkeypatch.setattr(trends, "commands_of", lambda family: ["key"])
    run = Simulated(0, **{LOST: 0.9})
    assert run.steps(20, trends.habit_drift) == []
    run.rates[LOST] = 0
    assert {found.subject for found in run.steps(20, trends.habit_drift)} == {f"{LOST} key"}


def test_step_1_is_held_against_its_own_families_kinds():
    assert sum(bool(Simulated(seed).steps(1, start.first_step)) for seed in range(100)) <= 2
    run = Simulated(0, **dict.fromkeys(FAMILIES[:8], 0.9), **dict.fromkeys(FAMILIES[8:], 0.05))
    run.rates |= dict.fromkeys(FAMILIES[:8], 0.35)
    assert run.steps(1, start.first_step), "0.35 is the mean of every kind of that name, and far too low for these"


@pytest.mark.parametrize(("surprise", "subjects"), [(0.3, []), (0.6, ["temperature"])])
def test_a_wrong_temperature_shows_with_few_tasks_of_each_kind(surprise, subjects):
    run = Simulated(0)
    run.surprise = surprise
    assert [found.subject for found in run.steps(1, start.sampler_settings)] == subjects


@pytest.mark.parametrize(("rate", "verdict"), [(0.03, "no signal"), (0.25, "ready"), (0.85, "little room left")])
def test_the_default_evaluation_is_large_enough_for_a_sure_verdict(rate, verdict):
    readiness = judge(Simulated(0, **dict.fromkeys(FAMILIES, rate)).history.start_tallies, SETTINGS)
    assert (readiness.verdict, readiness.sure) == (verdict, True)


def test_metrics_keep_kinds_of_one_name_apart_and_the_studys_bare():
    run = Simulated(0, family_0=0, family_2=0.9)
    study = run.group("family_1", 0, 8) | {"family": "A", "kind": "overwrite"}
    metrics = summarize([*run.history.start_tallies, study])
    assert len(metrics["reward_by_kind"]) == 101 and "overwrite" in metrics["reward_by_kind"]
    assert metrics["reward_by_kind"]["family_0/combined"] == 0 < metrics["reward_by_kind"]["family_2/combined"]
    labels = [point.full_labels for point in METRICS["kind_reward"].points(metrics)]
    assert {"family": "family_0", "kind": "combined"} in labels and {"family": "A", "kind": "overwrite"} in labels


def test_the_window_has_eight_groups_of_each_family():
    run = Simulated(0)
    run.steps(30, start.first_step)
    clocks = dict.fromkeys(("step_s", "spent_s", "spent_dollars", "gpus"), 1)
    run.history.steps = [step | clocks for step in run.history.steps]
    window = add_step(run.history, {"step": 31, "groups": run.next_groups(), **clocks})["window"]
    latest = [group for step in run.history.steps for group in step["groups"] if group["family"] == LOST][-8:]
    assert window["reward_by_family"][LOST] == sum(group["passed"] for group in latest) / 64
    assert window["reward"] == summarize(run.history.window)["reward"]
