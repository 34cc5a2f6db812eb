import pytest
from rollouts import rollout

from delta_world.signals import measure


def test_rewards_and_groups_leave_out_environment_errors():
    lost = rollout(None, "", "train/E/0", retries=2)
    groups = [
        [rollout(1.0), rollout(0.0), rollout(0.0, retries=1)],
        [rollout(0.0), rollout(0.0)],
        [rollout(1.0, task="train/E/0"), lost],
        [rollout(1.0, task="train/E/1"), rollout(1.0, task="train/E/1")],
        [rollout(None, "", "train/B/0")],
    ]
    figures = measure(groups)
    assert figures["reward"] == 0.5
    assert figures["reward_by_family"] == {"A": 0.2, "B": None, "E": 1}
    assert (figures["all_fail_share"], figures["mixed_share"], figures["all_pass_share"]) == (0.25, 0.25, 0.5)
    assert (figures["episodes"], figures["environment_errors"], figures["retries"]) == (10, 2, 3)
    assert {name: count for name, count in figures["endings"].items() if count} == {
        "submitted": 8,
        "environment_error": 2,
    }


def test_the_observation_loss_reads_tool_output_and_the_gap_reads_actions():
    first = rollout(1.0, "PAHOO", sampler_logprobs=[0, -1, 0, 0, 0], trainer_logprobs=[0, -0.75, -9, -1, -2])
    second = rollout(0.0, "PAO", sampler_logprobs=[0, -1, 0], trainer_logprobs=[0, -1.5, -6])
    figures = measure([[first, second]])
    assert (figures["observation_loss"], figures["max_logprob_gap"]) == pytest.approx((3.75, 0.5))


def test_nothing_to_measure_is_none():
    assert measure([[rollout(0.0, "PA")]])["observation_loss"] is None
    figures = measure([[rollout(None, "")]])
    assert (figures["reward"], figures["mixed_share"], figures["max_logprob_gap"]) == (None, None, None)
