"""ECHO (arXiv 2605.24517): GRPO, plus λ times the cross-entropy of the tools' output."""

import math
import re
from dataclasses import dataclass, replace

from delta_world.algorithms import Algorithm, Roles, Weights
from delta_world.algorithms.grpo import Grpo
from delta_world.core.errors import UserError
from delta_world.core.rollout import Role
from delta_world.core.settings import Settings

NAME = "echo-λ (such as echo-0.02)"

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass
class Echo(Grpo):
    strength: float

    def weights(self, roles: Roles) -> Weights:
        output = roles == Role.OBSERVATION
        # As in the paper, the harness's replies are not predicted, but count in the length of what was observed.
        observed = output.sum() + (roles == Role.HARNESS).sum()
        return replace(super().weights(roles), predict=self.strength * output / max(observed, 1))


def parse(name: str, settings: Settings) -> Algorithm | None:
    stem, _, strength = name.partition("-")
    if stem != "echo":
        return None
    if not _NUMBER.fullmatch(strength) or not math.isfinite(float(strength)):
        raise UserError(f"The arm {name!r} needs a finite λ of 0 or more after `echo-`, as in echo-0.02.")
    return Echo(float(strength))
