"""GRPO with a KL penalty towards S0: the control for whether ECHO is only a regulariser."""

from dataclasses import dataclass, replace

from delta_world.core.settings import Settings
from delta_world.training.arms._arm import Arm, Roles, Weights
from delta_world.training.arms.grpo import Grpo

NAME = "grpo-kl"


@dataclass(frozen=True)
class GrpoKl:
    beta: float
    needs_reference = True

    def weights(self, roles: Roles) -> Weights:
        grpo = Grpo().weights(roles)
        return replace(grpo, kl=self.beta * grpo.policy)


def parse(name: str, settings: Settings) -> Arm | None:
    return GrpoKl(settings.train.kl_beta) if name == NAME else None
