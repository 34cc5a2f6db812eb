"""A causal model, split at its output head so that logits exist only where they are needed and a few at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from delta_world.core.errors import UserError

LOGITS_PER_CHUNK = 2**25
"""128 MiB of float32: 256 positions at a vocabulary of 131,072."""


class Network:
    """The model's own `forward` runs on both sides of the split, so any architecture fits. For one thread at a time."""

    def __init__(self, model: Any, *, bfloat16: bool = False) -> None:
        self.model = model
        self.device: torch.device = model.device
        self.bfloat16 = bfloat16 and self.device.type == "cuda"
        self._head = model.get_output_embeddings()
        if not isinstance(self._head, torch.nn.Linear):
            raise UserError(f"{type(model).__name__} has no linear output head, which the local engine needs.")
        self.vocabulary: int = self._head.out_features
        self._head_is_last = self._nothing_follows_head()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def checkpoint_layers(self) -> None:
        """Turn on gradient checkpointing. transformers' own switch needs training mode, and so brings dropout."""
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers:
            raise UserError(f"{type(self.model).__name__} does not support engine.gradient_checkpointing.")
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def run_body(self, **inputs: Any) -> tuple[Tensor, Any]:
        """What the model would feed its head, as [batch, position, width], and its output, which has no logits."""
        seen = []

        def keep(hidden: Tensor) -> Tensor:
            seen.append(hidden)
            return hidden[:, :0]

        with self._head_input(keep):
            output = self.model(**inputs)
        return seen[0], output

    def log_softmax(self, hidden: Tensor, temperature: float | Tensor) -> Tensor:
        """[row, width] to [row, vocabulary], in float32."""
        logits = self._head(hidden) if self._head_is_last else self._head_and_after(hidden)
        return (logits.float() / temperature).log_softmax(-1)

    def logprobs(self, tokens: Tensor, wanted: Tensor, temperature: float) -> Tensor:
        """log p of each wanted token of right-padded rows, in reading order. Column 0 cannot be wanted."""

        def pick(hidden: Tensor, targets: Tensor) -> Tensor:
            return self.log_softmax(hidden, temperature).gather(1, targets[:, None])[:, 0]

        with self.autocast():
            # No mask: in a causal model, padding on the right changes nothing before it.
            hidden, _ = self.run_body(input_ids=tokens[:, :-1], use_cache=False)
            hidden, targets = hidden[wanted[:, 1:]], tokens[:, 1:][wanted[:, 1:]]
            rows = max(1, LOGITS_PER_CHUNK // self.vocabulary)
            if len(targets) <= rows:
                return pick(hidden, targets)
            chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
            return torch.cat([checkpoint(pick, *chunk, use_reentrant=False) for chunk in chunks])

    def _head_and_after(self, hidden: Tensor) -> Tensor:
        """Run the model on one token and swap `hidden` in at the head, so that it scales or caps the logits itself."""
        with self._head_input(lambda _: hidden[None]):
            token = torch.zeros((1, 1), dtype=torch.long, device=self.device)
            return self.model(input_ids=token, use_cache=False).logits[0]

    @torch.no_grad()
    def _nothing_follows_head(self) -> bool:
        # Large values, because a soft cap leaves small logits nearly alone.
        hidden = torch.linspace(-1e3, 1e3, self._head.in_features, device=self.device)[None]
        return torch.equal(self._head_and_after(hidden), self._head(hidden[None])[0])

    @contextmanager
    def _head_input(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self._head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]),)):
            yield
