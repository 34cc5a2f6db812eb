"""A step's rollouts with random tokens, and the lengths and roles of multi-turn episodes."""

import numpy as np

from delta_world.core.rollout import Ending, Role, Rollout
from delta_world.core.settings import Settings

_TURN = ((Role.ACTION, 40, 300), (Role.FRAMING, 4, 8), (Role.OBSERVATION, 20, 800), (Role.FRAMING, 4, 8))
"""The parts of a turn, each with its fewest and most tokens."""


def random_groups(settings: Settings, vocabulary: int) -> list[list[Rollout]]:
    """Lengths are evenly spaced in their logarithm, from an eighth of the context to all of it, and then shuffled."""
    random = np.random.default_rng(settings.seed)
    shape, context = (settings.train.prompts, settings.train.rollouts), settings.agent.context_tokens
    lengths = random.permutation(np.geomspace(context / 8, context, np.prod(shape)).round().astype(int))
    return [
        [
            Rollout(
                task=f"train/E/{group}",
                family="E",
                kind="random",
                messages=[],
                tokens=random.integers(vocabulary, size=length).tolist(),
                roles=_roles(length, prompt=context // 12, random=random),
                sampler_logprobs=[0.0] * length,
                ending=Ending.SUBMITTED,
                reward=float(member % 2),  # So that no advantage is 0, and neither arm has a rollout it could skip.
                reason="",
            )
            for member, length in enumerate(row)
        ]
        for group, row in enumerate(lengths.reshape(shape).tolist())
    ]


def _roles(length: int, prompt: int, random: np.random.Generator) -> list[Role]:
    """An episode ends on a token of the policy's."""
    roles = [Role.PROMPT] * prompt
    while len(roles) < length:
        for role, fewest, most in _TURN:
            roles += [role] * int(random.integers(fewest, most, endpoint=True))
    return [*roles[: length - 1], Role.ACTION]
