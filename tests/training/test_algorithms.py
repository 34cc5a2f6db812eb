import sys
from dataclasses import asdict

import numpy as np
import pytest
from rollouts import rollout

from delta_world import algorithms
from delta_world.algorithms import get_algorithm
from delta_world.core.discovery import public_modules
from delta_world.core.engine import Example
from delta_world.core.errors import UserError
from delta_world.core.settings import Settings
from delta_world.monitoring.metrics import measure_staleness
from delta_world.training.batches import make_batch, split

GROUPS = [
    [rollout(1.0, "PPAAFOOOFAA"), rollout(0.0, "PAFHFAFOF"), rollout(0.0, "PA")],
    [rollout(0.0, "PAFO")],
]

LENGTH_PENALTY = """
from dataclasses import replace
from delta_world.algorithms.grpo import Grpo
from delta_world.core.rollout import Role

NAME = "length-penalty"

class LengthPenalty(Grpo):
    def advantages(self, group):
        return super().advantages([replace(r, reward=r.reward - 0.1 * r.roles.count(Role.ACTION)) for r in group])

def parse(name, settings):
    return LengthPenalty() if name == NAME else None
"""

DAPO = """
from delta_world.algorithms.grpo import Grpo

NAME = "dapo"

class Dapo(Grpo):
    def advantages(self, group):
        return super().advantages(group) if len({r.reward for r in group}) > 1 else [None] * len(group)

def parse(name, settings):
    return Dapo() if name == NAME else None
"""


@pytest.fixture
def add_algorithm(tmp_path, monkeypatch):
    """Puts a file on the path of the package `algorithms`, and changes nothing else."""

    def add(source):
        (tmp_path / "added.py").write_text(source)
        monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(tmp_path)])
        public_modules.cache_clear()

    yield add
    public_modules.cache_clear()
    del sys.modules["delta_world.algorithms.added"], algorithms.added


def examples(arm, groups=GROUPS, **more):
    settings = Settings(arm=arm)
    return make_batch(groups, get_algorithm(settings), settings, **more).examples


def check(found, name, expected):
    for example, row in zip(found, expected, strict=True):
        assert getattr(example, name) == pytest.approx(row)


def assert_same(left, right):
    np.testing.assert_equal([asdict(example) for example in left], [asdict(example) for example in right])


def test_grpo_by_hand():
    found = examples("grpo")
    a, b, w = 2 / 3, -1 / 3, 1 / 16
    check(found, "advantages", [[0, 0, a, a, 0, 0, 0, 0, 0, a, a], [0, b, 0, 0, 0, b, 0, 0, 0], [0, b], [0, 0, 0, 0]])
    policy = [[0, 0, w, w, 0, 0, 0, 0, 0, w, w], [0, 1 / 8, 0, 0, 0, 1 / 8, 0, 0, 0], [0, 1 / 4], [0, 1 / 4, 0, 0]]
    check(found, "w_policy", policy)
    assert not any(example.w_predict.any() or example.w_kl.any() for example in found)


def test_echo_by_hand():
    """The harness's token counts in the second rollout's observation length, and the group that all failed learns."""
    found = examples("echo-0.12")
    predict = [[0, 0, 0, 0, 0, 0.01, 0.01, 0.01, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 0.015, 0], [0, 0], [0, 0, 0, 0.03]]
    check(found, "w_predict", predict)
    check(found, "w_policy", [example.w_policy for example in examples("grpo")])


def test_grpo_kl_by_hand():
    groups = [[rollout(None, ""), rollout(1.0, "PAAO", trainer_logprobs=[0, -1, -2, -3]), rollout(1.0, "PA")]]
    found = examples("grpo-kl", groups, reference=[np.float32([0, -4, -5, 0]), np.float32([0, -6])])
    check(found, "w_kl", [[0, 0.0025, 0.0025, 0], [0, 0.005]])
    check(found, "old_logprobs", [[0, -1, -2, -3], [0, 0]])
    check(found, "reference_logprobs", [[0, -4, -5, 0], [0, -6]])


def test_echo_0_is_grpo_exactly():
    assert_same(examples("echo-0"), examples("grpo"))


@pytest.mark.parametrize("arm", ["grpo", "echo-0.02", "grpo-kl"])
def test_left_out_rollouts_are_in_no_baseline_or_denominator(arm):
    lost = rollout(None, "PAAOO")
    assert_same(examples(arm, [[lost, *GROUPS[0]], [lost, lost], [*GROUPS[1], lost]]), examples(arm))


@pytest.mark.parametrize("arm", ["echo-0.02", "grpo-kl"])
def test_prompt_and_framing_are_in_no_denominator(arm):
    short, long = (examples(arm, [[rollout(1.0, roles)]])[0] for roles in ("PAAO", "PPPPAAFFFOFF"))
    for name in ("w_policy", "w_predict", "w_kl"):
        assert [w for w in getattr(long, name) if w] == [w for w in getattr(short, name) if w]


def test_one_task_in_two_groups_has_two_baselines():
    found = examples("grpo", [[rollout(1.0, "PA"), rollout(1.0, "PA")], [rollout(1.0, "PA"), rollout(0.0, "PA")]])
    assert [example.advantages[1] for example in found] == [0, 0, 0.5, -0.5]


@pytest.mark.parametrize(("name", "strength"), [("echo-0.005", 0.005), ("echo-5e-3", 0.005), ("echo-2", 2)])
def test_any_strength_of_echo(name, strength):
    assert examples(name, [[rollout(0.0, "PAO")]])[0].w_predict[2] == pytest.approx(strength)


@pytest.mark.parametrize("name", ["ppo", "", "grpo-", "echo", "echo-", "echo--1", "echo-nan", "echo-inf", "echo-1e999"])
def test_an_unknown_arm_is_refused(name):
    with pytest.raises(UserError, match=f"{name!r}.*echo-0.02"):
        get_algorithm(Settings(arm=name))


def test_a_length_penalty_is_one_new_file(add_algorithm):
    add_algorithm(LENGTH_PENALTY)
    found = examples("length-penalty", [[rollout(1.0, "PA"), rollout(1.0, "PAAAOO")]])
    check(found, "advantages", [[0, 0.1], [0, -0.1, -0.1, -0.1, 0, 0]])


def test_dapos_filtering_of_groups_with_equal_rewards_is_one_new_file(add_algorithm):
    """The groups that it drops are in no denominator."""
    add_algorithm(DAPO)
    mixed, all_failed = GROUPS
    assert_same(examples("dapo", [[rollout(1.0), rollout(1.0)], mixed, all_failed]), examples("grpo", [mixed]))


def test_a_run_goes_on_when_its_algorithm_drops_every_group(add_algorithm, lab, tmp_path):
    """Groups of the task whose kind the model has never seen all fail."""
    add_algorithm(DAPO)
    run = lab.train(
        tmp_path / "run", "arm=dapo", "train.steps=2", "train.tasks=train/E/2", "guard.rules.first_step=off"
    )
    assert [(line["reward"], line["grad_norm"]) for line in run.read_metrics()] == [(0, None), (0, None)]


def test_stale_rollouts_weigh_each_action_by_its_capped_importance_ratio_and_nothing_else():
    moved = {
        "sampler_logprobs": [0, *np.log([0.5, 0.5, 0.1]), 0],
        "trainer_logprobs": [0, *np.log([0.5, 0.25, 0.9]), -3],
    }
    settings = Settings(arm="echo-0.02")
    groups = [[rollout(reward, "PAAAO", **moved) for reward in (0.0, 1.0)]]
    fresh, stale = (
        make_batch(groups, get_algorithm(settings), settings, is_stale=s).examples[0] for s in (False, True)
    )
    assert stale.w_policy == pytest.approx(fresh.w_policy * [1, 1, 0.5, 2, 1])
    assert stale.w_predict == pytest.approx(fresh.w_predict) and fresh.w_predict.any()
    assert stale.old_logprobs == pytest.approx(moved["trainer_logprobs"])
    assert measure_staleness(groups, True)["stale_capped_share"] == pytest.approx(1 / 3)


def test_equal_partial_rewards_have_no_advantage_at_all():
    assert get_algorithm(Settings()).advantages([rollout(0.1)] * 3) == [0, 0, 0]


@pytest.mark.parametrize(("parts", "sizes"), [(1, [7]), (2, [4, 3]), (3, [2, 2, 3]), (8, [1, 2, 1, 1, 1, 1])])
def test_minibatches_hold_each_example_once_and_average_to_the_whole(parts, sizes):
    settings = Settings(arm="echo-0.5")
    batch = make_batch(GROUPS, get_algorithm(settings), settings)
    demonstrations = [Example.supervised(np.array([90 + n, 1]), np.array([0, 0.25])) for n in range(3)]
    minibatches = split(batch, demonstrations, parts)
    assert [len(part.examples) for part in minibatches] == sizes
    whole = {id(example.tokens): example for example in [*batch.examples, *demonstrations]}
    for example in (example for part in minibatches for example in part.examples):
        original = whole.pop(id(example.tokens))
        assert example.w_policy / len(minibatches) == pytest.approx(original.w_policy)
        assert example.w_predict / len(minibatches) == pytest.approx(original.w_predict)
    assert not whole
