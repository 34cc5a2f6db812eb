"""What the trainer's log-probabilities show: how well it predicts tool output, and whether the sampler agrees."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from delta_world.core.rollout import Role, Rollout


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    scored = [r for r in chain.from_iterable(groups) if r.reward is not None and r.trainer_logprobs]
    roles = np.fromiter(chain.from_iterable(r.roles for r in scored), np.int8)
    trainer = np.fromiter(chain.from_iterable(r.trainer_logprobs for r in scored), float)
    sampler = np.fromiter(chain.from_iterable(r.sampler_logprobs for r in scored), float)
    observed = trainer[roles == Role.OBSERVATION]
    gaps = np.abs(trainer - sampler)[roles == Role.ACTION]
    return {
        "observation_loss": -float(observed.mean()) if observed.size else None,
        "max_logprob_gap": float(gaps.max()) if gaps.size else None,
    }
