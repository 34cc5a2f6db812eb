"""What an engine trains on. An arm is nothing but a way to fill in these weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Example:
    """One sequence. Every array is as long as `tokens`; entry i is about token i, so entry 0 has no weight.

    The loss is a plain sum over tokens, so all averaging is already folded into the weights:

        − w_policy · min(r·A, clip(r)·A)  −  w_predict · log p  +  w_kl · k3(reference, policy)
    """

    tokens: NDArray[np.int64]
    advantages: Floats
    old_logprobs: Floats
    """The trainer's own, from before the update: r = exp(log p − old)."""
    reference_logprobs: Floats
    """S0's. Read only where `w_kl` is not 0."""
    w_policy: Floats
    w_predict: Floats
    w_kl: Floats

    @classmethod
    def supervised(cls, tokens: NDArray[np.int64], weights: NDArray[np.floating]) -> Self:
        """A sequence to imitate: only its tokens' cross-entropy has weight."""
        none = np.zeros(len(tokens), np.float32)
        return cls(tokens, none, none, none, w_policy=none, w_predict=weights.astype(np.float32), w_kl=none)

    @property
    def weighted(self) -> NDArray[np.bool_]:
        """The tokens that the loss depends on."""
        return ((self.w_policy != 0) & (self.advantages != 0)) | (self.w_predict != 0) | (self.w_kl != 0)


@dataclass(frozen=True)
class Batch:
    """The examples of one optimizer step."""

    examples: list[Example]
    temperature: float
    """Logits are divided by this in every term."""
    clip: float = 0.2
