"""A causal model in PyTorch: loading it, and the log-probabilities of many sequences."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from delta_world.core.engine import ScoreRequest
from delta_world.core.errors import UserError
from delta_world.engines.model_outline import locate, refusing, require_words, silence_transformers

LOGITS_PER_CHUNK = 2**25
"""128 MiB of float32: 256 positions at a vocabulary of 131,072."""


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", name)
    if not match:
        raise UserError(f"engine.device is {name!r}. It must be auto, cpu, cuda or cuda:N.")
    if name != "cpu":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if int(match[1] or 0) >= count:
            raise UserError(f"engine.device is {name!r}, but PyTorch sees {count} GPU(s) on this machine.")
    return torch.device(name)


def load_pretrained(source: str | Path, device: torch.device, dtype: Any = torch.float32) -> tuple[Any, Any]:
    """A model with dropout off, and its tokenizer. No code that comes with a model is run."""
    silence_transformers()
    name = locate(source)
    with refusing(name):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype,
            trust_remote_code=False,
            use_kernels=False,  # They are code from the Hub, and would be chosen for inference alone.
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        model, found = loaded
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model.to(device).eval()
    # transformers makes up whatever a folder lacks: random weights, or a tokenizer with no words.
    if unfit := sorted({*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}):
        raise UserError(f"Cannot load the model {name}: {len(unfit)} weight(s) are missing or misshapen ({unfit[0]}).")
    require_words(name, tokenizer)
    return model, tokenizer


class Network:
    """A model split at its output head, so that logits are made only where they are needed, a chunk at a time.

    The model's own `forward` runs on both sides of the split, so any architecture fits. Hold `lock` to use it.
    """

    def __init__(self, model: Any, *, bfloat16: bool = False) -> None:
        self.model = model
        self.lock = threading.Lock()
        self.device: torch.device = model.device
        self.bfloat16 = bfloat16 and self.device.type == "cuda"
        # cuDNN plans its attention anew for each sequence length, which takes 0.17 s on an H200. Flash needs no plan.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._head = model.get_output_embeddings()
        if not isinstance(self._head, torch.nn.Linear):
            raise UserError(f"{type(model).__name__} has no linear output head, which the local engine needs.")
        self.vocabulary: int = self._head.out_features
        self._head_is_last = self._nothing_follows_head()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def checkpoint_layers(self) -> None:
        """Turn on gradient checkpointing. transformers' own switch needs training mode, and so brings dropout."""
        for layer in self._layers("engine.gradient_checkpointing"):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def compile_layers(self) -> None:
        """Layers of one class share compiled code. Decoding stays eager: each layer's cache would need its own."""
        for layer in self._layers("engine.compile"):
            layer.forward = partial(_eager_or_compiled, layer.forward, torch.compile(layer.forward, dynamic=True))

    def _layers(self, setting: str) -> list[GradientCheckpointingLayer]:
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers:
            raise UserError(f"{type(self.model).__name__} does not support {setting}.")
        return layers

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
        hidden = torch.linspace(-1e3, 1e3, self._head.in_features).to(self._head.weight)[None]
        return torch.equal(self._head_and_after(hidden), self._head(hidden[None])[0])

    @contextmanager
    def _head_input(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self._head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]),)):
            yield


def _eager_or_compiled(eager: Callable[..., Any], compiled: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    has_cache = any(isinstance(value, transformers.Cache) for value in (*inputs, *named.values()))
    return (eager if has_cache else compiled)(*inputs, **named)


class Scored(NamedTuple):
    """The wanted tokens of the request with this index."""

    request: int
    positions: NDArray[np.intp]
    logprobs: Tensor


def micro_batches(
    network: Network, requests: Sequence[ScoreRequest], temperature: float, budget: int
) -> Iterator[list[Scored]]:
    """A sequence is cut after its last wanted token, and left out if it has none. Equal requests share one row."""
    positions = [np.flatnonzero(request.wanted[1:]) + 1 for request in requests]
    equals: dict[tuple[bytes, bytes], list[int]] = defaultdict(list)
    for index, found in enumerate(positions):
        if len(found):
            equals[requests[index].tokens[: found[-1] + 1].tobytes(), found.tobytes()].append(index)
    copies = {indexes[0]: indexes for indexes in equals.values()}
    lengths = {index: int(positions[index][-1]) + 1 for index in copies}
    for group in by_length(lengths, budget):
        tokens = pad([requests[index].tokens[: lengths[index]] for index in group], network.device)
        wanted = pad([requests[index].wanted[: lengths[index]] for index in group], network.device)
        parts = network.logprobs(tokens, wanted, temperature).split([len(positions[index]) for index in group])
        yield [Scored(i, positions[i], part) for first, part in zip(group, parts, strict=True) for i in copies[first]]


def by_length(lengths: Mapping[int, int], budget: int) -> Iterator[list[int]]:
    """Group the keys, longest first, so that each group padded to its longest member has at most `budget` tokens."""
    order = sorted(lengths, key=lambda key: -lengths[key])
    while order:
        rows = max(1, budget // lengths[order[0]])
        yield order[:rows]
        order = order[rows:]


def pad(rows: Sequence[NDArray | Sequence[int]], device: torch.device, *, left: bool = False) -> Tensor:
    """Stack rows, filling with zeros."""
    tensors = [torch.from_numpy(np.array(row)) for row in rows]
    side = "left" if left else "right"
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side).to(device)
