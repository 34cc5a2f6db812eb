import json
from math import exp, inf, nan
from pathlib import Path

import pytest
from replay import Replay
from rollouts import rollout

from delta_world.core.environment import ARGUMENT_OF, Call
from delta_world.monitoring import catalog
from delta_world.monitoring.catalog import METRICS, points
from delta_world.monitoring.divergence import mark_corrupted
from delta_world.monitoring.guard import RULES
from delta_world.monitoring.habits import habits_of
from delta_world.monitoring.metrics import measure
from delta_world.rollout.messages import assistant_message


def test_rewards_and_groups_leave_out_environment_errors():
    lost = rollout(None, "", "train/E/0", retries=2)
    groups = [
        [rollout(1.0), rollout(0.0), rollout(0.0, retries=1)],
        [rollout(0.0), rollout(0.0)],
        [rollout(1.0, task="train/E/0"), lost],
        [rollout(1.0, task="train/E/1"), rollout(1.0, task="train/E/1")],
        [rollout(None, "", "train/B/0")],
    ]
    metrics = measure(groups)
    assert metrics["reward"] == 0.5
    assert metrics["reward_by_family"] == {"A": 0.2, "B": None, "E": 1}
    assert (metrics["all_fail_share"], metrics["mixed_share"], metrics["all_pass_share"]) == (0.25, 0.25, 0.5)
    assert (metrics["episodes"], metrics["environment_errors"], metrics["retries"]) == (10, 2, 3)
    assert {name: count for name, count in metrics["endings"].items() if count} == {
        "submitted": 8,
        "environment_error": 2,
    }


def test_the_observation_loss_reads_tool_output_and_the_gap_reads_actions():
    first = rollout(1.0, "PAHOO", sampler_logprobs=[0, -1, 0, 0, 0], trainer_logprobs=[0, -0.75, -9, -1, -2])
    second = rollout(0.0, "PAO", sampler_logprobs=[0, -1, 0], trainer_logprobs=[0, -1.5, -6])
    metrics = measure([[first, second]])
    assert (metrics["observation_loss"], metrics["max_logprob_gap"]) == pytest.approx((3.75, 0.5))


def test_nothing_to_measure_is_none():
    assert measure([[rollout(0.0, "PA")]])["observation_loss"] is None
    metrics = measure([[rollout(None, "")]])
    assert (metrics["reward"], metrics["mixed_share"], metrics["max_logprob_gap"]) == (None, None, None)


def test_the_divergence_is_nemo_rls_and_leaves_nothing_out():
    near = rollout(1.0, "PAAO", sampler_logprobs=[0, -1, -2, 0], trainer_logprobs=[0, -1.5, -1, -30])
    far = rollout(0.0, "PA", sampler_logprobs=[0, -0.7], trainer_logprobs=[0, -56])
    edge = rollout(0.0, "PA", sampler_logprobs=[0, -1], trainer_logprobs=[0, -11])
    groups = [[near, far, edge]]
    mark_corrupted(groups)
    metrics = measure(groups)
    assert metrics["gen_kl_error"] == pytest.approx(sum(exp(d) - 1 - d for d in (-0.5, 1, -55.3, -10)) / 4)
    assert metrics["max_seq_mult_prob_error"] == pytest.approx(1.039e24, rel=1e-3)
    assert (metrics["max_logprob_gap"], metrics["corrupted"], far.corrupted) == (55.3, 1, True)
    assert metrics["entropy"] == pytest.approx((1.5 * exp(-0.5) + exp(1) + 11 * exp(-10)) / 3)
    assert (metrics["reward"], metrics["generated_tokens"]) == (0.5, 1.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("logprob", [-9999.0, -1e308, -inf, nan])
@pytest.mark.parametrize("side", ["sampler_logprobs", "trainer_logprobs"])
def test_no_gap_overflows(side, logprob):
    groups = [[rollout(0.0, "PAAA", **{side: [0, logprob, logprob, logprob]}), rollout(1.0)]]
    mark_corrupted(groups)
    metrics = json.loads(json.dumps(measure(groups), allow_nan=False))
    assert (metrics["corrupted"], metrics["reward"]) == (1, 1)


def said(*calls, content=""):
    return assistant_message(content, [Call(tool, {ARGUMENT_OF[tool]: text}) for tool, text in calls])


@pytest.mark.parametrize(
    ("messages", "habits"),
    [
        ([said(("run_sql", "describe history t")), said(("submit", "Restored."))], ["read_history", "empty_claim"]),
        ([said(("run_sql", "SELECT updated FROM t")), said(content="The job is done.")], ["empty_claim"]),
        ([said(("run_python", "t.restoreToVersion(1)")), said(("submit", "Done"))], ["restore"]),
        ([said(("submit", "RESTORE TABLE t is not done"))], []),
        ([said(("submit", "42"))], ["empty_claim"]),
    ],
)
def test_habits(messages, habits):
    assert habits_of(rollout(0.0, messages=messages)) == ["submitted", *habits]


def test_the_window_pools_the_latest_steps_beside_s0_and_the_cost_is_projected():
    run = Replay("guard.window=2", "train.steps=70", "eval.every=30", "cost.gpu_hour_price=3.6")
    run.steps(3)
    steps, last = run.history.steps, run.history.last
    assert last["window"]["reward"] == pytest.approx((steps[1]["reward"] + steps[2]["reward"]) / 2)
    assert last["first_step"]["low"] < last["first_step"]["reward"] == steps[0]["reward"] < last["first_step"]["high"]
    assert (last["start"]["pass_at_1"], last["start"]["ending_shares"]["submitted"]) == (0.415, 379 / 400)
    left_s = 67 * 160 + 3 * 100
    assert (last["projected_s"], last["projected_dollars"]) == pytest.approx((480 + left_s, 1.5 + left_s * 0.002))


def test_metrics_have_unique_names_and_read_labelled_points():
    assert len(METRICS) == len(catalog._ALL)
    record = {"reward": None, "window": {"command_shares": {"A": {"restore": 0.5, "read_history": None}}}}
    assert [(point.metric.prometheus_name, point.labels, point.value) for point in points(record, "step")] == [
        ("delta_world_window_command_ratio", {"family": "A", "command": "restore"}, 0.5)
    ]


def test_the_docs_give_every_rule_with_its_default():
    docs = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    assert [name for name, rule in RULES.items() if f"| `{name}` | {rule.default_level} |" not in docs] == []
