"""What the trainer's log-probabilities show: how well it predicts tool output, and whether the sampler agrees."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from delta_world.core.rollout import Role, Rollout
from delta_world.signals.measures.reward import mean_of


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    losses: list[float] = []
    gaps: list[float] = []
    for rollout in chain.from_iterable(groups):
        if rollout.reward is None or not rollout.trainer_logprobs:
            continue
        roles, trainer = np.array(rollout.roles), np.array(rollout.trainer_logprobs)
        # Each rollout counts once, as in ECHO's loss, so that one long error message does not swamp a step.
        if (observed := trainer[roles == Role.OBSERVATION]).size:
            losses.append(-observed.mean())
        if (sampled := np.abs(trainer - rollout.sampler_logprobs)[roles == Role.ACTION]).size:
            gaps.append(sampled.max())
    return {"observation_loss": mean_of(losses), "max_logprob_gap": float(np.max(gaps)) if gaps else None}
