"""Adaptive task sampling, and the guard under it. DELTA_WORLD_TEST_SAMPLING_RUNS sets how many runs are simulated."""

import json
import os
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from compared_runs import EVEN, finished_run
from rollouts import rollout

from delta_world.cli.main import main
from delta_world.core.settings import PRESETS, load_settings
from delta_world.evaluation.compare import compare
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.history import History, tally
from delta_world.monitoring.rules import start, trends
from delta_world.tasks import FAMILIES, TASKSETS, Family, kind_of
from delta_world.training import schedule
from delta_world.training.task_sampling import FLOOR, kind_shares, prompts
from delta_world.workflows import study

RUNS = int(os.environ.get("DELTA_WORLD_TEST_SAMPLING_RUNS", 2))
simulated = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "simulate_sampling.py")))

MIXED, FAILED, PASSED = [1.0, 0.0] * 4, [0.0] * 8, [1.0] * 8


def group(task, rewards):
    return tally([rollout(reward, task=task, kind=kind_of(task)) for reward in rewards])


def played(steps, rewards_of, *overrides, history=None):
    """`rewards_of` is given a task's family and kind."""
    history = history or History(load_settings("h200", overrides=overrides))
    for _ in range(steps):
        tasks = prompts(history, step := len(history.steps) + 1)
        groups = [group(task, rewards_of(task.split("/")[1], kind_of(task))) for task in tasks]
        history.steps.append({"step": step, "groups": groups})
    return history


def next_shares(history):
    return kind_shares(history, len(history.steps) + 1)


def tasks_of(history):
    return [own["task"] for line in history.steps for own in line["groups"]]


def test_every_preset_but_cpu_is_adaptive():
    assert {name for name in PRESETS if not load_settings(name).train.is_adaptive} == {"cpu"}


@pytest.mark.parametrize("override", ["train.task_sampling=uniform", "train.tasks=train/E/0,train/A/1"])
def test_uniform_sampling_and_fixed_tasks_ignore_the_rewards(override):
    history = played(5, lambda family, kind: MIXED if family == "A" else FAILED, override)
    assert tasks_of(history) == [task for step in range(1, 6) for task in schedule.prompts(history.settings, step)]


@pytest.mark.parametrize("others", [FAILED, PASSED])
def test_prompts_go_to_the_mixed_kinds_and_every_other_keeps_its_floor(others):
    history = played(90, lambda *kind: MIXED if kind in {("A", "delete"), ("erasure", "combined")} else others)
    shares, uniform = next_shares(history), next_shares(History(history.settings))
    assert shares["A", "delete"] + shares["erasure", "combined"] > 0.6
    assert sum(shares.values()) == pytest.approx(1)
    assert all(shares[kind] >= FLOOR * uniform[kind] for kind in uniform)
    assert {task.split("/")[1] for task in tasks_of(history)[-400:]} == {family for family, _ in uniform}


def test_it_moves_on_when_a_kind_is_learned_and_comes_back_when_one_is_forgotten():
    history = played(20, lambda family, kind: MIXED if family == "A" else PASSED, "tasksets=study")
    assert Counter(task.split("/")[1] for task in tasks_of(history)[-40:])["A"] > 28
    played(20, lambda family, kind: MIXED if family == "C" else PASSED, history=history)
    assert Counter(task.split("/")[1] for task in tasks_of(history)[-40:])["C"] > 28


def test_a_kind_that_was_never_played_borrows_from_its_level_and_its_family():
    first, second, _, _, _, combined = FAMILIES["erasure"].kinds
    history = History(load_settings("h200"))
    history.start_tallies = [
        group("dev/erasure/0", MIXED),
        group("dev/erasure/5", FAILED),
        group("dev/backfill/0", FAILED),
    ]
    shares = next_shares(history)
    assert shares["erasure", first] > shares["erasure", second] > shares["erasure", kind_of("dev/erasure/3")]
    assert shares["erasure", kind_of("dev/erasure/3")] > shares["backfill", kind_of("dev/backfill/4")]
    assert shares["erasure", combined] < shares["erasure", second]


def test_with_the_guide_a_kind_that_fails_throughout_keeps_its_prompts():
    def share_of_e(*overrides):
        history = played(20, lambda family, kind: FAILED if family == "E" else MIXED, "tasksets=study", *overrides)
        return sum(share for (family, _), share in next_shares(history).items() if family == "E")

    assert share_of_e() < 0.06 < 0.19 < share_of_e("guide.enabled=true")


def test_a_users_families_with_partial_credit(monkeypatch):
    for name in ("graded", "flat"):
        monkeypatch.setitem(FAMILIES, name, Family(name, ("task",), {}, generate=None))
    monkeypatch.setitem(TASKSETS, "own", ("graded", "flat"))
    history = played(10, lambda family, kind: [0.2, 0.6] * 4 if family == "graded" else [0.4] * 8, "tasksets=own")
    assert next_shares(history)["graded", "task"] == pytest.approx(1 - FLOOR / 2, abs=0.01)


def test_no_task_repeats_even_when_a_run_changes_its_sampling():
    adaptive, uniform = (
        tasks_of(played(40, lambda family, kind: MIXED if family == "D" else FAILED, f"train.task_sampling={way}"))
        for way in ("adaptive", "uniform")
    )
    assert len({*adaptive, *uniform}) == 2 * 40 * 8


def test_a_steps_prompts_are_known_before_the_step_before_it_is_scored():
    history = played(12, lambda family, kind: MIXED if family < "C" else FAILED)
    for step in range(1, 13):
        earlier = History(history.settings, history.steps[: max(step - 2, 0)])
        assert prompts(earlier, step) == [own["task"] for own in history.steps[step - 1]["groups"]]


def test_a_run_that_was_resumed_has_the_prompts_that_its_folder_gives(lab, tmp_path):
    """The model sometimes solves one of the three dev tasks, and never the others."""
    adaptive = ["train.task_sampling=adaptive", "train.tasks=", "train.rollouts=2", "guard.stops=false"]
    adaptive += ["eval.per_family=3", "eval.samples=8"]
    for steps in (2, 4):
        run = lab.train(tmp_path, *adaptive, f"train.steps={steps}")
    stored = History(lab.settings(*adaptive))
    stored.read(run)
    assert tasks_of(stored) == [task for step in range(1, 5) for task in prompts(stored, step)]
    assert tasks_of(stored) != [task for step in range(1, 5) for task in prompts(History(stored.settings), step)]


@pytest.mark.parametrize(("more", "way"), [([], "uniform"), (["--set=train.task_sampling=adaptive"], "adaptive")])
def test_a_study_gives_its_arms_the_same_prompts_unless_told(monkeypatch, tmp_path, more, way):
    given = []

    async def note(settings, *_):
        given.append(settings.train.task_sampling)

    monkeypatch.setattr(study, "study", note)
    assert main(["study", "--preset=h200", f"--out={tmp_path}", *more]) == 0
    assert given == [way]


def test_a_run_keeps_its_sampling_whatever_the_presets_is(tmp_path, capsys):
    finished_run(tmp_path, "grpo", 1, EVEN, "train.task_sampling=adaptive")
    assert main(["train", f"--out={tmp_path}", "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train"]["task_sampling"] == "adaptive"


def test_compare_tells_the_two_apart_and_says_that_their_prompts_differ(tmp_path):
    runs = [
        finished_run(tmp_path / way, "grpo", 1, EVEN, f"train.task_sampling={way}") for way in ("uniform", "adaptive")
    ]
    comparison = compare(runs)
    assert [arm.name for arm in comparison.arms] == [f"grpo (train.task_sampling={run.name})" for run in runs]
    assert any("training rewards cannot be compared" in note for note in comparison.notes)


def test_in_simulation_more_groups_are_mixed_and_fewer_episodes_are_needed():
    world = simulated.WORLDS["a weak start"]
    (uniform, before), (adaptive, after) = (simulated.simulate(world, way, 2) for way in ("uniform", "adaptive"))
    assert after > before + 0.1
    assert simulated.episodes_needed(adaptive, uniform) < 0.8


def check(history, rule, groups, *arguments):
    shown = [[rollout(reward, task=own["task"]) for reward in (0.0, 1.0)] for own in groups]
    report = Reporter(rule.__name__, "warn", len(history.steps), shown, Path())
    rule(history, report, *arguments)
    return report.findings


def simulation(seed):
    worlds = list(simulated.WORLDS.values())
    run = simulated.Simulation(worlds[seed % len(worlds)], load_settings("h200", overrides=[f"seed={seed}"]))
    run.history.start = {"pass_at_1": run.pass_at_1()}
    return run


def test_healthy_simulated_runs_seldom_have_a_false_alarm():
    alarms = Counter()
    for seed in range(RUNS):
        run, found = simulation(seed), []
        for step in range(1, 91):
            groups = run.step()
            for rule in (start.first_step, trends.lost_family, trends.no_mixed_groups):
                found += check(run.history, rule, groups)
            if not step % 30:
                found += check(run.history, trends.lost_on_dev, dev := run.evaluation(), run.history.last, dev)
        alarms.update({finding.rule for finding in found})
    print(f"false alarms in {RUNS} healthy runs of 90 steps: {dict(alarms)}")
    assert alarms.total() <= 0.05 * RUNS


def test_a_simulated_family_that_is_lost_is_named_by_the_next_evaluation():
    in_training = on_dev = 0
    for seed in range(RUNS):
        run = simulation(seed)
        run.start[run.families == "erasure"] = 1.5
        run.history.start_tallies = run.evaluation()
        for _ in range(30):
            run.step()
        run.start[run.families == "erasure"] = -50
        found = [finding for _ in range(30) for finding in check(run.history, trends.lost_family, run.step())]
        found += check(run.history, trends.lost_on_dev, dev := run.evaluation(), run.history.last, dev)
        in_training += "erasure" in [finding.subject for finding in found]
        on_dev += "erasure on dev" in [finding.subject for finding in found]
    print(f"of {RUNS} lost families, {in_training} were named in training within 30 steps, and {on_dev} on dev")
    assert on_dev >= 0.95 * RUNS
