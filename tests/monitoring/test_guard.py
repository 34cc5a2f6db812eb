"""Each kind of failure, put into recorded rollouts, and how the guard treats its rules."""

from statistics import fmean

import pytest
from replay import Replay, changed, garbled, named, recorded, scaled

from delta_world.core.errors import UserError
from delta_world.core.formats import write_log
from delta_world.core.rollout import Ending, Role
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.readiness import judge
from delta_world.monitoring.guard import RULES, Guard, levels
from delta_world.monitoring.rules.faults import doubts_sampler
from delta_world.monitoring.usage import RunState
from delta_world.rollout.messages import assistant_message


def only(findings, rule):
    return [finding for finding in findings if finding.rule == rule]


def corrupt(*lines):
    return lambda rollout, line: garbled(rollout) if line in lines else None


def fail(rollout, line):
    return {"reward": 0.0}


def lose_b(rollout, line):
    """Family B falls from 1 to 0, and E rises from 0 to 1."""
    return {"reward": float(rollout.family == "E")} if rollout.family in "BE" else None


def test_a_healthy_run_is_left_in_peace():
    assert Replay().steps(30) == []


@pytest.mark.parametrize("bad_steps", [(1, 2), (1, 3), (2, 4), (1, 5), (4, 5)])
def test_corruption_in_6_percent_is_named_at_once_and_stops_the_run_by_step_5(bad_steps):
    run, (first, second) = Replay("sampler.eager=true"), bad_steps
    found = [
        f for step in range(1, second + 1) for f in run.step(corrupt(3, 20, 21, 64) if step in bad_steps else corrupt())
    ]
    assert named(found) == [(first, "corruption", "warn"), (second, "corruption", "stop")]
    assert found[1].lines == (3, 20, 21, 64)
    assert f"See rollouts/step-00000{second}.jsonl.gz, lines 3, 20, 21, 64." in found[1].message
    assert "guard.rules.corruption=warn" in found[1].message
    assert 1e21 < run.history.last["max_seq_mult_prob_error"] < 1e25


def test_corruption_five_steps_apart_only_warns_and_over_a_fifth_stops_at_once():
    run = Replay()
    found = run.step(corrupt(*range(1, 13))) + run.steps(4) + run.step(corrupt(1))
    assert named(found) == [(1, "corruption", "warn"), (6, "corruption", "warn")]
    [stop] = only(Replay("sampler.eager=false").step(corrupt(*range(1, 14))), "corruption")
    assert (stop.level, stop.remedy) == ("stop", {"sampler.eager": "true"})


def off_policy(rollout, line):
    return {"trainer_logprobs": [logprob - 0.2 for logprob in rollout.trainer_logprobs]}


def lose_7(rollout, line):
    return {"reward": None, "ending": Ending.ENVIRONMENT_ERROR, "reason": "Spark went away."} if line <= 7 else None


def test_a_kl_error_stops_the_run_only_if_it_stays():
    run = Replay()
    found = run.steps(2, off_policy) + run.steps(1) + run.steps(3, off_policy)
    assert named(found) == [(1, "gen_kl_error", "warn"), (6, "gen_kl_error", "stop")]


def test_staleness_is_no_kl_error_and_hides_none():
    run = Replay()
    assert run.step() + [found for _ in range(5) for found in run.step(off_policy, stale=True)] == []
    assert run.history.last["gen_kl_error"] is None and run.history.last["stale_kl"] > 0.005
    assert not doubts_sampler(run.history)
    found = run.step(off_policy) + run.step(off_policy, stale=True)
    assert doubts_sampler(run.history)
    assert named(found + run.steps(2, off_policy)) == [(7, "gen_kl_error", "warn"), (10, "gen_kl_error", "stop")]


def test_stale_rollouts_that_look_corrupted_never_stop_a_run_by_themselves():
    run = Replay()
    found = run.step() + [found for _ in range(2) for found in run.step(corrupt(*range(30)), stale=True)]
    assert named(found) == [(2, "corruption", "warn")] and "not overlapped" in found[0].advice
    assert run.steps(4) == [] and doubts_sampler(run.history)
    assert run.steps(1) == [] and not doubts_sampler(run.history)


def test_environment_errors_stop_the_run_above_a_tenth():
    run = Replay()
    assert run.step(lambda rollout, line: lose_7(rollout, line + 1)) == []
    [stop] = run.step(lose_7)
    assert (stop.rule, stop.level, len(stop.lines)) == ("environment_errors", "stop", 7)
    assert "Spark went away." in stop.message


def test_a_loss_that_is_not_finite_is_stored_as_null():
    run = Replay()
    assert named(run.step(loss=float("nan"))) == [(1, "not_finite", "stop")]
    assert (run.history.last["loss"], run.history.last["not_finite_names"]) == (None, ["loss"])


@pytest.mark.parametrize(
    ("rule", "fault"),
    [("corruption", corrupt(1)), ("gen_kl_error", off_policy), ("environment_errors", lose_7), ("first_step", fail)],
)
@pytest.mark.parametrize("mended", [True, False])
def test_a_resumed_run_stops_again_only_if_the_fault_is_still_there(rule, fault, mended):
    run = Replay()
    while "stop" not in [found.level for found in only(run.step(fault), rule)]:
        assert len(run.history.steps) < 3
    if mended:
        assert run.steps(6) == []
    else:
        assert [found.level for found in only(run.step(fault), rule)] == ["stop"]


@pytest.mark.parametrize("mended", [True, False])
def test_a_trend_that_stopped_the_run_is_judged_again_on_new_steps_alone(mended):
    def only_lose_b(rollout, line):
        return {"reward": 0.0} if rollout.family == "B" else None

    run = Replay("guard.rules.lost_family=stop")
    while not (stops := run.step(only_lose_b)):
        assert len(run.history.steps) < 20
    again = run.steps(10) if mended else run.steps(10, only_lose_b)
    assert named(again) == ([] if mended else [(stops[0].step + 10, "lost_family", "stop")])


def test_a_family_lost_while_the_mean_holds():
    run = Replay()
    found = run.steps(20) + run.steps(15, lose_b)
    rewards = [step["reward"] for step in run.history.steps]
    assert fmean(rewards[20:]) == pytest.approx(fmean(rewards[:20]), abs=0.05)
    [warning] = found
    assert (warning.rule, warning.level, warning.subject) == ("lost_family", "warn", "B")
    assert warning.step <= 30 and "losing merge job (B)" in warning.seen
    assert run.history.last["window"]["all_fail_share_by_family"]["B"] == 1

    [on_dev] = only(run.evaluate(lose_b), "lost_family")
    assert on_dev.file == "evals/step-000035.jsonl.gz"
    assert {rollout.family for rollout in run.shown(on_dev)} == {"B"}


def test_a_family_that_was_learned_and_then_lost():
    run = Replay()
    run.steps(10, lambda rollout, line: {"reward": 1.0} if rollout.family == "E" else None)
    assert [(found.rule, found.subject) for found in run.steps(10)] == [("lost_family", "E")]


def submitting(share):
    return lambda rollout, line: {"ending": Ending.SUBMITTED if line * 37 % 100 < share * 100 else Ending.NO_CALL}


def test_the_submit_share_falling_from_45_to_2_percent():
    run = Replay(start=changed(recorded("start"), submitting(0.45)))
    assert run.steps(15, submitting(0.45)) == []
    [warning] = run.steps(10, submitting(0.02))
    assert (warning.rule, warning.subject) == ("habit_drift", "submitted")
    assert "end with submit fell from 0.45" in warning.seen


def test_a_deciding_command_that_fades_and_claims_with_nothing_done():
    def claim(rollout, line):
        if rollout.family in "AC":
            said = assistant_message("I have restored the table.", [])
            return {"messages": [*rollout.messages[:2], said], "ending": Ending.NO_CALL, "reward": 0.0}

    run = Replay()
    found = run.steps(2) + run.steps(12, claim)
    assert {"A restore", "C alter_columns", "empty_claim"} <= {f.subject for f in only(found, "habit_drift")}


@pytest.mark.parametrize(("factor", "subjects"), [(2.3, ["rising"]), (0.45, ["falling"]), (0.8, [])])
def test_entropy_that_runs_away(factor, subjects):
    run = Replay()
    found = run.steps(5) + run.steps(8, lambda rollout, line: scaled(rollout, Role.ACTION, factor))
    assert [(f.rule, f.subject) for f in found] == [("entropy", subject) for subject in subjects]


def test_an_observation_loss_that_falls_is_named_only_while_reward_collapses():
    def predicting(rollout, line):
        return scaled(rollout, Role.OBSERVATION, 0.4)

    def looping(rollout, line):
        return predicting(rollout, line) | ({"reward": 0.0, "ending": Ending.TURN_LIMIT} if line % 8 else {})

    run = Replay()
    assert run.steps(10) + run.steps(10, predicting) == []
    run = Replay()
    [warning] = only(run.steps(10) + run.steps(12, looping), "observation_collapse")
    assert "truncation rate went from 0.00 to 0." in warning.seen


def test_a_wrong_temperature_at_step_1_is_named_though_its_reward_looks_right():
    [warning] = Replay().step(groups=recorded("hot")[:8])
    assert (warning.rule, warning.subject) == ("sampler_settings", "temperature")
    assert "higher temperature" in warning.seen
    # With 15 prompts in place of 8, the reward shows it too.
    assert named(Replay().step(groups=recorded("hot"))) == [(1, "first_step", "stop"), (1, "sampler_settings", "warn")]


def test_sampler_settings_that_differ_from_the_evaluations_are_named_once():
    [warning] = Replay("agent.temperature=1", "sampler.prefix_caching=true").steps(20)
    assert "agent.temperature (0.6 -> 1.0)" in warning.seen
    assert warning.remedy == {"sampler.prefix_caching": "false"}


def test_an_evaluation_no_better_than_the_first():
    run = Replay()
    run.steps(1)
    assert run.evaluate(lambda rollout, line: {"reward": 1.0} if rollout.family == "E" else None) == []
    assert named(run.evaluate(lambda rollout, line: {"reward": 1.0} if line == 400 else None)) == [
        (1, "no_gain", "warn")
    ]


@pytest.mark.parametrize("budget", ["max_hours=0.125", "max_gpu_hours=0.25", "max_dollars=1.5"])
def test_a_budget_and_the_one_that_would_finish_the_run(budget):
    [stop] = Replay(f"cost.{budget}", "train.steps=12").steps(3)
    assert (stop.step, stop.rule, stop.level) == (3, "budget", "stop")
    assert Replay(*(f"{key}={value}" for key, value in stop.remedy.items()), "train.steps=12").steps(12) == []


@pytest.mark.parametrize("preset", ["h200", "pretrained"])
def test_a_gpu_preset_has_a_budget_that_only_its_own_settings_lift(preset):
    def findings(*overrides):
        cost = load_settings(preset).cost
        guard = Guard(Replay(f"cost.max_dollars={cost.max_dollars or ''}", *overrides).history)
        live = {"idle_s": 0, "spent_s": 63_000, "spent_gpu_s": 63_000, "spent_dollars": 100.6}
        return named(guard.on_clock(RunState.WARM_START, live))

    assert findings() == findings("guard.stops=false") == [(0, "budget", "stop")]
    assert findings("cost.max_dollars=null") == []


def test_the_clock_lets_a_step_finish_on_a_spent_budget_but_not_a_warm_start():
    guard = Guard(Replay("cost.max_dollars=1").history)
    live = {"idle_s": 0, "spent_s": 700, "spent_gpu_s": 700, "spent_dollars": 1.1}
    assert guard.on_clock(RunState.TRAINING, live) == []
    assert named(guard.on_clock(RunState.WARM_START, live)) == [(0, "budget", "stop")]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("guard.rules.corruption=off", []), ("guard.rules.corruption=warn", ["warn"]), ("guard.stops=false", ["warn"])],
)
def test_a_rule_can_be_turned_down_and_corrupted_rollouts_are_still_left_out(setting, expected):
    run = Replay(setting)
    assert [found.level for found in only(run.steps(2, corrupt(*range(1, 20))), "corruption")] == expected
    assert sum(group["kept"] for group in run.history.last["groups"]) == 64 - 19


def test_a_stored_step_without_its_groups_is_refused(tmp_path):
    write_log(RunFolder(tmp_path).metrics, [{"step": 1}])
    with pytest.raises(UserError, match=r"metrics\.jsonl is damaged.*groups"):
        Replay().history.read(RunFolder(tmp_path))


def test_every_rule_can_be_set_and_a_misspelt_one_is_refused():
    for given, level in {"off": "off", "false": "off", "warn": "warn", "stop": "stop"}.items():
        settings = load_settings(overrides=[f"guard.rules.{name}={given}" for name in RULES])
        assert set(levels(settings.guard).values()) == {level}
    with pytest.raises(UserError, match=r"Did you mean guard\.rules\.corruption\?"):
        levels(load_settings(overrides=["guard.rules.coruption=off"]).guard)
    with pytest.raises(UserError, match=r"guard\.rules\.stall, 'halt'"):
        load_settings(overrides=["guard.rules.stall=halt"])


def earning(reward):
    return lambda rollout, line: {"reward": reward}


def stops_of(run, count, fault, **figures):
    return only([found for _ in range(count) for found in run.step(fault, **figures)], "no_mixed_groups")


@pytest.mark.parametrize(
    ("reward", "seen", "remedy"),
    [
        (0.0, "passed in 0, and every rollout failed in 80.", {"guide.enabled": "true"}),
        (0.3, "the same partial credit in 80.", {"guide.enabled": "true"}),
        (1.0, "passed in 80, and every rollout failed in 0.", {"train.steps": "10"}),
    ],
)
def test_a_window_with_no_mixed_group_stops_the_run_and_so_does_the_next(reward, seen, remedy):
    first, second = stops_of(Replay(), 20, earning(reward), predict_loss=0)
    assert named([first, second]) == [(10, "no_mixed_groups", "stop"), (20, "no_mixed_groups", "stop")]
    assert seen in first.seen and first.remedy == remedy and "ECHO" not in first.message


def test_echo_is_stopped_too_and_told_what_it_would_go_on_learning():
    [stop] = stops_of(Replay("arm=echo-0.02"), 10, fail)
    assert stop.level == "stop" and "ECHO still learns to predict tool output" in stop.advice


def test_a_run_goes_on_while_the_guide_teaches_it_or_when_it_is_at_its_end():
    assert [found.level for found in stops_of(Replay("guide.enabled=true"), 12, fail)] == ["warn"]
    assert [found.level for found in stops_of(Replay("train.steps=10"), 10, earning(1.0))] == ["warn"]


def test_a_few_mixed_groups_are_a_reason_for_adaptive_sampling_and_one_a_step_is_enough():
    def one_mixed(rollout, line):
        return {"reward": float(line == 1)}

    run = Replay()
    [stop] = stops_of(run, 4, one_mixed) + stops_of(run, 6, fail)
    assert stop.remedy["train.task_sampling"] == "adaptive"
    assert stops_of(Replay(), 12, one_mixed) == []


def test_a_small_step_waits_for_forty_groups():
    run = Replay()
    found = [f for _ in range(20) for f in run.step(fail, groups=recorded("steps")[:2])]
    assert named(only(found, "no_mixed_groups")) == [(20, "no_mixed_groups", "stop")]


def test_partial_credit_makes_groups_mixed_and_counts_in_the_reward():
    def graded(rollout, line):
        return {"reward": 0.25 + line % 2 / 2}

    run = Replay(start=changed(recorded("start"), graded))
    assert named(Guard(run.history).before_training(judge(run.history.start_tallies, run.history.settings))) == [
        (0, "no_signal", "warn")
    ]
    assert run.steps(12, graded) == []
    shares = {"reward": 0.5, "mixed_share": 1, "run_mixed_share": 1, "all_fail_share": 0, "all_pass_share": 0}
    assert shares.items() <= run.history.last.items()


@pytest.mark.parametrize("kinds_differ", [True, False])
def test_moving_to_harder_kinds_is_no_lost_family_and_no_drift(kinds_differ):
    def hard(rollout, line):
        return {"kind": "hard", "reward": float(line % 8 == 0), "ending": Ending.TURN_LIMIT}

    def mostly_easy(rollout, line):
        is_hard = rollout.task.endswith("0")
        easy = {"kind": "easy" if kinds_differ else "hard", "reward": 1.0, "ending": Ending.SUBMITTED}
        return hard(rollout, 2 * line) if is_hard else easy

    run = Replay("guard.rules.first_step=off", start=changed(recorded("start"), mostly_easy))
    assert {found.rule for found in run.steps(12, hard)} == (set() if kinds_differ else {"lost_family", "habit_drift"})
