"""The trainer's weights for a server, and whether the server really has them: its "200 OK" does not say."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from delta_world.core.batch import Floats
from delta_world.core.errors import InfrastructureError

_ROUNDING = 5e-3
"""A mean gap, in nats, that float32 stays far below."""
_ANOTHER_MODEL = 0.5
"""And one that bfloat16 does."""


@dataclass(frozen=True)
class Weights:
    """One version of the weights, and what the trainer makes of a fixed sequence with them."""

    folder: Path
    probe: list[int]
    logprobs: Floats
    salt: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Loading weights leaves the prefix cache as it was, so each version gets a cache of its own."""


@dataclass(frozen=True)
class _Reading:
    trainer: Floats
    server: Floats

    @property
    def gap(self) -> float:
        return _distance(self.trainer, self.server)


class Witness:
    """Follows the server's log-probabilities of the probe from one version to the next.

    In bfloat16 one step's effect can be smaller than the usual gap, so a bound on the gap would not be enough.
    """

    def __init__(self) -> None:
        self._first: _Reading | None = None
        self._last: _Reading | None = None

    def accept(self, weights: Weights, server: Floats) -> None:
        """Raise unless the server has just loaded these weights."""
        now = _Reading(weights.logprobs, server)
        first, last = self._first or now, self._last or now
        step = _distance(now.trainer, last.trainer)
        if step > _ROUNDING and _distance(now.server, last.server) < step / 10:
            fault = "kept its old weights"
        elif not now.gap <= _ANOTHER_MODEL:
            fault = "has another model"
        elif now.gap > max(_ROUNDING, 10 * first.gap):
            fault = "took only some of the weights, as it does when it was started on a model with tied embeddings"
        else:
            self._first, self._last = first, now
            return
        raise InfrastructureError(
            f"The vLLM server was given {weights.folder}, but {fault}: it is {now.gap:.2g} nats from the trainer."
        )

    def start_over(self) -> None:
        """Another model is coming, whose usual gap may be another."""
        self._first = None

    def recognises(self, server: Floats) -> bool:
        """Whether the server still has the weights that were last accepted."""
        return self._last is not None and _distance(server, self._last.server) <= max(2 * self._last.gap, 1e-4)


def _distance(left: Floats, right: Floats) -> float:
    return float(np.abs(left - right).mean())
