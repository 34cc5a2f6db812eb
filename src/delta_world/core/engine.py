"""An engine is a sampler, which writes tokens, and a trainer, which scores them and learns from a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from delta_world.core.settings.engine import OptimizerSettings

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Example:
    """One sequence. Every array is as long as `tokens`; entry i is about token i, so entry 0 has no weight.

    The loss is a plain sum over tokens, so all averaging is already folded into the weights:

        − w_policy · min(r·A, clip(r)·A)  −  w_predict · log p  +  w_kl · r · k3(reference, policy)
    """

    tokens: NDArray[np.int64]
    advantages: Floats
    old_logprobs: Floats
    """The trainer's own, from before the update: r = exp(log p − old)."""
    reference_logprobs: Floats
    """The SFT checkpoint's. Read only where `w_kl` is not 0."""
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


@dataclass(frozen=True)
class SampleRequest:
    """A request for one assistant turn."""

    tokens: Sequence[int]
    max_new_tokens: int
    temperature: float
    stop_tokens: frozenset[int]
    seed: int
    """Fixes the draw, whatever else is in the batch, on a sampler that can. NeMo RL's takes no seed."""


@dataclass(frozen=True)
class Sample:
    """One assistant turn. `tokens` ends with the stop token exactly when `stopped`."""

    tokens: list[int]
    logprobs: list[float]
    """At the request's temperature. NaN where the sampler's arithmetic broke, which marks the rollout as corrupted."""
    stopped: bool
    weights_version: int = 0
    """The `version` of the sampler's last `sync_weights`."""


@dataclass(frozen=True)
class ScoreRequest:
    """A sequence, and which of its tokens to give a log-probability for."""

    tokens: NDArray[np.int64]
    wanted: NDArray[np.bool_]


@dataclass(frozen=True)
class Update:
    """What one optimizer step saw. `loss` is the sum of the three terms."""

    loss: float
    policy_loss: float
    predict_loss: float
    kl_loss: float
    grad_norm: float
    """Before clipping."""


class Sampler(Protocol):
    async def sample(self, request: SampleRequest) -> Sample:
        """Sample a turn, batched with whichever other requests are waiting. Raises `InfrastructureError`."""

    def sync_weights(self, version: int = 0) -> None:
        """Take the trainer's weights, which hold `version` RL steps. Call it before sampling, and after each change."""


class Trainer(Protocol):
    tokenizer: Any
    """The model's Hugging Face tokenizer, with its chat template."""

    def score(self, requests: Sequence[ScoreRequest], temperature: float, *, reference: bool = False) -> list[Floats]:
        """Entry i is log p(token i | those before), or 0 where not wanted. `reference` asks the frozen model."""

    def update(self, batch: Batch, learning_rate: float) -> Update:
        """Take one optimizer step. A loss or gradient that is not finite is reported or raised, and not applied."""

    def load_reference(self, model: str | Path) -> None:
        """Load the frozen reference for the KL term. Every engine takes the model that it holds, before any update."""

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        """Be as if just opened on `model`, which has the same architecture and tokenizer, without a new start."""

    def save(self, folder: Path) -> None:
        """Write weights and optimizer state."""

    def load(self, folder: Path) -> None:
        """Restore what `save` wrote."""

    def export(self, folder: Path) -> None:
        """Write the model in Hugging Face format, with its tokenizer and chat template."""


@dataclass(frozen=True)
class Engine:
    trainer: Trainer
    sampler: Sampler
    close: Callable[[], None]
    """Stop both, and free their memory."""
