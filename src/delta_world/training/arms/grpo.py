"""GRPO: the clipped policy term, averaged over the tokens that the policy wrote."""

import numpy as np

from delta_world.core.rollout import Role
from delta_world.core.settings import Settings
from delta_world.training.arms._arm import Arm, Roles, Weights

NAME = "grpo"


class Grpo:
    needs_reference = False

    def weights(self, roles: Roles) -> Weights:
        actions = roles == Role.ACTION
        return Weights(policy=actions / max(actions.sum(), 1), predict=np.zeros(len(roles)), kl=np.zeros(len(roles)))


def parse(name: str, settings: Settings) -> Arm | None:
    return Grpo() if name == NAME else None
