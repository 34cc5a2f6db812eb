"""RL algorithms: from a group's rewards to advantages, and from a rollout's token roles to weights in the loss.

Each module here is one, with a `NAME` to show and a `parse(name, settings)` that gives it if `name` is its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from delta_world.core.discovery import public_modules
from delta_world.core.errors import UserError
from delta_world.core.rollout import Rollout
from delta_world.core.settings import Settings

Roles = NDArray[np.int8]


@dataclass(frozen=True)
class Weights:
    """The weight of each token of one sequence in the loss's three terms. The batch then averages over sequences."""

    policy: NDArray[np.float64]
    predict: NDArray[np.float64]
    kl: NDArray[np.float64]


class Algorithm(Protocol):
    needs_reference: bool
    """Whether any weight is on the KL term, which needs the SFT checkpoint's log-probabilities."""

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float | None]:
        """One for each rollout of a task, all of which have a reward. `None` leaves a rollout out of the batch."""

    def weights(self, roles: Roles) -> Weights:
        """Weigh one sequence by the roles of its tokens."""


def get_algorithm(settings: Settings) -> Algorithm:
    """The one that `settings.arm` names."""
    modules = public_modules(__name__)
    for module in modules:
        if algorithm := module.parse(settings.arm, settings):
            return algorithm
    raise UserError(f"There is no arm named {settings.arm!r}. The arms are: {', '.join(m.NAME for m in modules)}.")
