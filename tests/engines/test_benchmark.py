"""The GPU benchmark's input, which is all of it that runs without a GPU."""

import runpy
from pathlib import Path

import pytest

from delta_world.core.rollout import Role
from delta_world.core.settings import load_settings
from delta_world.training.arms import get_arm
from delta_world.training.batches import make_batch

random_groups = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "random_rollouts.py")["random_groups"]


def test_the_rollouts_are_those_that_the_docs_describe():
    rollouts = [rollout for group in random_groups(load_settings("h200"), 131_072) for rollout in group]
    lengths, roles = [len(r.tokens) for r in rollouts], [role for r in rollouts for role in r.roles]
    assert (len(lengths), min(lengths), max(lengths), sum(lengths), len(roles)) == (64, 1024, 8192, 221_794, 221_794)
    shares = [roles.count(role) / len(roles) for role in (Role.PROMPT, Role.ACTION, Role.OBSERVATION)]
    assert shares == pytest.approx([0.20, 0.25, 0.54], abs=0.01)


@pytest.mark.parametrize("arm", ["grpo", "echo-0.02"])
def test_every_rollout_has_weight_up_to_its_last_token_so_none_could_be_skipped_or_cut(arm):
    settings = load_settings("h200", overrides=[f"arm={arm}"])
    batch = make_batch(random_groups(settings, 131_072), get_arm(settings), settings)
    assert [example.weighted[-1] for example in batch.examples] == [True] * 64
