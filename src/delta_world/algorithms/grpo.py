"""GRPO: a rollout's advantage is its reward less its group's mean, on the tokens that the policy wrote."""

from collections.abc import Sequence
from statistics import mean

import numpy as np

from delta_world.algorithms import Algorithm, Roles, Weights
from delta_world.core.rollout import Role, Rollout
from delta_world.core.settings import Settings

NAME = "grpo"


class Grpo:
    needs_reference = False

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float | None]:
        rewards = [rollout.reward or 0.0 for rollout in group]
        baseline = mean(rewards)  # It is exact, so equal partial rewards leave no advantage.
        return [reward - baseline for reward in rewards]

    def weights(self, roles: Roles) -> Weights:
        actions = roles == Role.ACTION
        return Weights(policy=actions / max(actions.sum(), 1), predict=np.zeros(len(roles)), kl=np.zeros(len(roles)))


def parse(name: str, settings: Settings) -> Algorithm | None:
    return Grpo() if name == NAME else None
