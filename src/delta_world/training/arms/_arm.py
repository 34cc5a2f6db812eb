"""What an arm is."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Roles = NDArray[np.int8]
PerToken = NDArray[np.float64]


@dataclass(frozen=True)
class Weights:
    """The weight of each token of one sequence in the loss's three terms. The batch then averages over sequences."""

    policy: PerToken
    predict: PerToken
    kl: PerToken


class Arm(Protocol):
    @property
    def needs_reference(self) -> bool:
        """Whether any weight is on the KL term, which needs S0's log-probabilities."""

    def weights(self, roles: Roles) -> Weights:
        """Weigh one sequence by the roles of its tokens."""
