"""GRPO with a KL penalty towards the SFT checkpoint: the control for whether ECHO is only a regulariser."""

from dataclasses import dataclass, replace

from delta_world.algorithms import Algorithm, Roles, Weights
from delta_world.algorithms.grpo import Grpo
from delta_world.core.settings import Settings

NAME = "grpo-kl"


@dataclass
class GrpoKl(Grpo):
    beta: float
    needs_reference = True

    def weights(self, roles: Roles) -> Weights:
        grpo = super().weights(roles)
        return replace(grpo, kl=self.beta * grpo.policy)


def parse(name: str, settings: Settings) -> Algorithm | None:
    return GrpoKl(settings.train.kl_beta) if name == NAME else None
