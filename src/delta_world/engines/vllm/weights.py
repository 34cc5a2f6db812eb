"""Write the trainer's weights for a server, and check that it has loaded them: its "200 OK" does not prove that."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from delta_world.core.child_process import scratch_folder
from delta_world.core.engine import Floats, ScoreRequest
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings import Settings
from delta_world.engines.local.trainer import LocalTrainer

if TYPE_CHECKING:
    from delta_world.engines.local.lora import LoraTrainer

_PROBE = "SELECT region, sum(amount) FROM workspace.sales.orders WHERE day > 20 GROUP BY region; the result is 7,341."
_PROBE_TOKENS = 32
_ROUNDING = 5e-3
"""A mean gap, in nats, that float32 stays far below."""
_ANOTHER_MODEL = 0.5
"""A mean gap, in nats, that bfloat16 stays far below."""


@dataclass(frozen=True)
class Weights:
    """All that the server's sampler needs of the trainer: a model's folder, and its log-probabilities of a probe."""

    folder: Path
    adapter: Path | None
    """A LoRA adapter for the model in `folder`, which then stays the same from one version to the next."""
    version: int
    origin: str
    """The model that training started from. The usual gap between server and trainer depends on it."""
    probe: list[int]
    logprobs: Floats
    salt: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Loading weights leaves the prefix cache as it was, so each version gets a cache of its own."""


class Publisher:
    def __init__(self, trainer: LocalTrainer, scratch: Path, settings: Settings) -> None:
        self._trainer = trainer
        self._scratch = scratch
        words = trainer.tokenizer.encode(_PROBE, add_special_tokens=False)
        self._probe = np.resize(np.array(words, np.int64), min(_PROBE_TOKENS, settings.agent.context_tokens - 1))

    def publish(self, version: int) -> Weights:
        trainer, (folder, adapter) = self._trainer, self._write()
        [logprobs] = trainer.score([ScoreRequest(self._probe, np.ones(len(self._probe), bool))], 1.0)
        if trainer.network.device.type == "cuda":
            torch.cuda.empty_cache()
        return Weights(folder, adapter, version, trainer.origin, self._probe.tolist(), logprobs[1:])

    def _write(self) -> tuple[Path, Path | None]:
        folder = self._new_folder()
        with _untied(self._trainer.model):
            self._trainer.write_model(folder)
        for file in folder.iterdir():
            file.chmod(0o644)  # safetensors writes for the owner alone.
        return folder, None

    def _new_folder(self) -> Path:
        """The server may still have the files of the last one mapped."""
        return self._scratch / f"weights-{uuid.uuid4().hex[:8]}"


class AdapterPublisher(Publisher):
    """Writes the adapter each time, and its base only when the trainer has been reset to another."""

    _trainer: "LoraTrainer"
    _base: Path
    _written: tuple[str, str] | None = None

    def _write(self) -> tuple[Path, Path | None]:
        trainer, adapter = self._trainer, self._new_folder()
        if self._written != (trainer.origin, trainer.base_digest):
            self._base = self._new_folder()
            trainer.write_base(self._base)
            self._written = trainer.origin, trainer.base_digest
        trainer.write_adapter(adapter)
        return self._base, adapter


@dataclass(frozen=True)
class _Reading:
    trainer: Floats
    server: Floats

    @property
    def gap(self) -> float:
        return _distance(self.trainer, self.server)


class ReloadCheck:
    """Follows the server's log-probabilities of the probe from one version to the next.

    In bfloat16 one step's effect can be smaller than the usual gap, so a bound on the gap would not be enough.
    """

    def __init__(self) -> None:
        self._first: dict[str, _Reading] = {}
        self._last: _Reading | None = None

    def accept(self, weights: Weights, server: Floats) -> None:
        """Raise unless the server has just loaded these weights."""
        now = _Reading(weights.logprobs, server)
        first, last = self._first.get(weights.origin, now), self._last or now
        step = _distance(now.trainer, last.trainer)
        if step > _ROUNDING and _distance(now.server, last.server) < step / 10:
            fault = "kept its old weights"
        elif not now.gap <= _ANOTHER_MODEL:
            fault = "has another model"
        elif now.gap > max(_ROUNDING, 10 * first.gap):
            fault = "took only some of the weights, as it does when it was started on a model with tied embeddings"
        else:
            self._first[weights.origin], self._last = first, now
            return
        given = weights.adapter or weights.folder
        raise InfrastructureError(
            f"The vLLM server was given {given}, but {fault}: it is {now.gap:.2g} nats from the trainer."
        )

    def recognises(self, server: Floats) -> bool:
        """Whether the server still has the weights that were last accepted."""
        return self._last is not None and _distance(server, self._last.server) <= max(2 * self._last.gap, 1e-4)


def _distance(left: Floats, right: Floats) -> float:
    return float(np.abs(left - right).mean())


@contextmanager
def weights_folder(parent: Path | None) -> Iterator[Path]:
    if parent:
        with suppress(OSError):
            parent.mkdir(parents=True, exist_ok=True)
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise UserError(f"sampler.weights_dir is {parent}, which is not a folder that can be written to.")
    with scratch_folder(parent, "delta-world-weights-") as folder:
        if parent:
            folder.chmod(0o755)  # The server may run as another user.
        yield folder


@contextmanager
def _untied(model: Any) -> Iterator[None]:
    """Give the output layer weights of its own for a while. vLLM would keep a tied one's old values on a reload."""
    head = model.get_output_embeddings()
    shared = head.weight
    if shared is not model.get_input_embeddings().weight:
        yield
        return
    head.weight, model.config.tie_word_embeddings = torch.nn.Parameter(shared.detach().clone()), False
    try:
        yield
    finally:
        head.weight, model.config.tie_word_embeddings = shared, True
