"""The GPU benchmark's episodes, which are all of it that runs without a GPU."""

import runpy
from pathlib import Path
from statistics import fmean

import pytest

from delta_world.core.engine import Sample
from delta_world.core.rollout import Role

scripted = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "scripted_episodes.py")


class Counting:
    async def sample(self, request):
        return Sample(list(range(request.max_new_tokens)), [-1.0] * request.max_new_tokens, stopped=False)


def test_the_scripts_are_those_that_the_docs_describe():
    scripts = [scripted["script"](number) for number in range(64)]
    sampled, replies = fmean(sum(s.turns) for s in scripts), fmean(sum(s.replies) for s in scripts)
    assert (fmean(len(s.turns) for s in scripts), sampled, 800 + sampled + replies) == pytest.approx(
        (6, 1000, 4000), rel=0.01
    )


async def test_an_episode_follows_its_script(environment):
    player = scripted["Player"](Counting(), environment, 0.6)
    groups = await player.play(["train/E/0", "train/E/1"], 1)
    for number, [rollout] in enumerate(groups):
        assert (
            rollout.roles.count(Role.ACTION) == -sum(rollout.sampler_logprobs) == sum(scripted["script"](number).turns)
        )
        assert len(rollout.tokens) == len(rollout.roles)
    assert len(player.tools_s) == len(groups) and min(player.tools_s) > 0
