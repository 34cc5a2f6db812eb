"""Extend a batch of prompts a token at a time."""

import inspect
import logging
import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from delta_world.core.errors import UserError
from delta_world.engines.local.nemotron_decoding import NemotronDecoder
from delta_world.engines.local.network import Network, pad

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""What a model calls its cache, which depends on the architecture and on the version of transformers."""

_log = logging.getLogger(__name__)


class Decoder(Protocol):
    """Rows of tokens that grow together. Use it without gradients."""

    hidden: Tensor
    """For each row, the head's input for the next token."""

    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Make new row i from old row `rows[i]` followed by `tokens[i]`. A row may be dropped or repeated."""


def start_decoding(network: Network, prompts: Sequence[Sequence[int]]) -> Decoder:
    if network.model.config.model_type == "nemotron_h" and network.device.type == "cpu":
        return NemotronDecoder(network, prompts)
    return CacheDecoder(network, prompts)


class CacheDecoder:
    """A `Decoder` for any architecture, on transformers' own cache.

    Whole prompts go in at once, padded on the left. No cache is kept from one turn to the next: tool results differ
    in length, and padding that follows a Mamba state corrupts it, masked or not.
    """

    def __init__(self, network: Network, prompts: Sequence[Sequence[int]]) -> None:
        self._network = network
        self._accepted = inspect.signature(network.model.forward).parameters
        self._cache: dict[str, Any] = {}
        self._mask = pad([[1] * len(prompt) for prompt in prompts], network.device, left=True)
        self.hidden = self._feed(pad(prompts, network.device, left=True))

    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        if list(rows) != list(range(len(self._mask))):
            index = torch.tensor(rows, device=self._network.device)
            self._mask = self._mask[index]
            for cache in self._cache.values():
                cache.reorder_cache(index)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self.hidden = self._feed(torch.tensor(tokens, device=self._network.device)[:, None])

    def _feed(self, tokens: Tensor) -> Tensor:
        inputs = {"input_ids": tokens, "attention_mask": self._mask, "use_cache": True, **self._cache}
        if "position_ids" in self._accepted:
            inputs["position_ids"] = (self._mask.cumsum(1)[:, -tokens.shape[1] :] - 1).clamp(min=0)
        hidden, output = self._network.run_body(**inputs)
        self._cache = {name: output[name] for name in _CACHE_NAMES if name in output and name in self._accepted}
        if not self._cache:
            raise UserError(f"{type(self._network.model).__name__} returns no cache, which the local engine needs.")
        return hidden[:, -1]


@torch.no_grad()
def warn_if_cache_disagrees(network: Network, tolerance: float = 1e-3) -> None:
    """Compare the sampler's padded, cached pass with the trainer's full one, in float32, on two sequences."""
    steps = 4
    # The longer row spans several chunks of a Mamba scan, since a fault may lie between chunks.
    lengths = (2 * getattr(network.model.config, "chunk_size", 8) + 3 * steps, 9)
    rows = [[(11 + 37 * i * length) % network.vocabulary for i in range(length)] for length in lengths]
    decoder = start_decoding(network, [row[:-steps] for row in rows])
    for step in range(-steps, 0):
        decoder.advance([0, 1], [row[step] for row in rows])
    hidden, _ = network.run_body(input_ids=pad(rows, network.device), use_cache=False)
    last = torch.stack([hidden[i, len(row) - 1] for i, row in enumerate(rows)])
    gap = (network.log_softmax(decoder.hidden, 1.0) - network.log_softmax(last, 1.0)).abs().max().item()
    if gap > tolerance:
        fault = f"differ by {gap:.2g} nats"
    elif isinstance(decoder, CacheDecoder) and _limits_time_step(network.model):
        # Only some tokens reach the limit, so two sequences can miss it.
        fault = "can differ, because only the full one limits Mamba's time step"
    else:
        return
    _log.warning(
        f"Warning: with transformers {transformers.__version__}, the cached and full passes of "
        f"{type(network.model).__name__} {fault}, so the policy that is sampled is not quite the one that is trained. "
        "A newer transformers may fix this."
    )


def _limits_time_step(model: torch.nn.Module) -> bool:
    unlimited = (0.0, math.inf)
    return any(tuple(getattr(module, "time_step_limit", unlimited)) != unlimited for module in model.modules())
