"""The trainer that runs a Hugging Face model in this process, and its checkpoints."""

import hashlib
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from delta_world.core.engine import Batch, Example, Floats, ScoreRequest, Update
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.engine import EngineSettings, OptimizerSettings
from delta_world.engines.local.decoding import warn_if_cache_disagrees
from delta_world.engines.local.network import Network, Scored, load_pretrained, micro_batches, pick_device
from delta_world.engines.loss import weighted_loss
from delta_world.engines.model_outline import first_line, transformers_fault
from delta_world.engines.portable import make_portable

FORMAT_VERSION = 1
FILE_NAME = "engine.pt"
_LOSS_INPUTS = ("advantages", "old_logprobs", "reference_logprobs", "w_policy", "w_predict", "w_kl")


class LocalTrainer:
    """A `Trainer`, whose methods are described there."""

    _reference: Network | None

    def __init__(self, model: str | Path, settings: EngineSettings, optimizer: OptimizerSettings) -> None:
        device = pick_device(settings.device)
        if settings.threads is not None:
            torch.set_num_threads(settings.threads)
        if fault := transformers_fault(model):
            raise UserError(f"Cannot load the model {model}, since {fault}.")
        self._settings = settings
        self.model, self.tokenizer = self._open(model, device)
        self.take_gpu: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered around all work. A sampler that takes turns on the GPU leaves it for that long."""
        self.network = Network(self.model, bfloat16=settings.precision == "bfloat16")
        if self.model.dtype == torch.float32:  # bfloat16's rounding is larger than the faults.
            warn_if_cache_disagrees(self.network)
        if settings.compile:
            self.network.compile_layers()
        if settings.gradient_checkpointing:
            self.network.checkpoint_layers()
        self._restart(model, optimizer)

    def score(self, requests: Sequence[ScoreRequest], temperature: float, *, reference: bool = False) -> list[Floats]:
        network = self._reference if reference else self.network
        if network is None:
            raise InfrastructureError("The reference model was asked for before it was loaded.")
        with self._working():
            return self._score(network, requests, temperature)

    def update(self, batch: Batch, learning_rate: float) -> Update:
        requests = [ScoreRequest(example.tokens, example.weighted) for example in batch.examples]
        with self._working():
            self._optimizer.zero_grad()
            sums = torch.zeros(3, dtype=torch.float64, device=self.network.device)
            for scored in micro_batches(self.network, requests, batch.temperature, self._settings.micro_batch_tokens):
                logprobs = torch.cat([part.logprobs for part in scored])
                inputs = {name: _gather(batch.examples, name, scored).to(logprobs) for name in _LOSS_INPUTS}
                terms = weighted_loss(logprobs, **inputs, clip=batch.clip)
                terms.total.backward()
                sums += torch.stack(terms).detach()
            policy, predict, kl = sums.tolist()
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._max_grad_norm).item()
            # With no weight anywhere there are no gradients, and AdamW then leaves weights and moments alone.
            if math.isfinite(policy + predict + kl + norm):
                for group in self._optimizer.param_groups:
                    group["lr"] = learning_rate
                self._optimizer.step()
            self._optimizer.zero_grad()
        return Update(loss=policy + predict + kl, policy_loss=policy, predict_loss=predict, kl_loss=kl, grad_norm=norm)

    def load_reference(self, model: str | Path) -> None:
        frozen, tokenizer = load_pretrained(model, self.network.device)
        if tokenizer.get_vocab() != self.tokenizer.get_vocab():
            raise UserError(f"The reference model {model} does not have the vocabulary of the model being trained.")
        self._reference = Network(frozen.requires_grad_(False), bfloat16=self.network.bfloat16)
        if self._settings.compile:
            self._reference.compile_layers()

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        loaded, _ = load_pretrained(model, torch.device("cpu"))
        with self._working():
            self.model.load_state_dict(loaded.state_dict())
            self._restart(model, optimizer)

    def save(self, folder: Path) -> None:
        with self._working(), writing(folder), (folder / FILE_NAME).open("wb") as file:
            stored = {
                "version": FORMAT_VERSION,
                "identity": self._identity(),
                "weights": self._saved_weights(),
                "moments": self._optimizer.state_dict()["state"],
            }
            torch.save(stored, file)

    def load(self, folder: Path) -> None:
        """Nothing changes unless the whole file is sound. The optimizer keeps its present settings."""
        with self._working():
            stored = _read_checkpoint(folder / FILE_NAME, self._identity())
            self.model.load_state_dict(stored["weights"], strict=False)  # The identity has compared the names.
            self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": stored["moments"]})

    def export(self, folder: Path) -> None:
        self.write_model(folder)

    def write_model(self, folder: Path) -> None:
        """The export's model alone."""
        with self._working():
            self._write(folder, self._exported_weights())

    def leave_gpu(self) -> None:
        """Keep the weights in RAM until they are next needed. The optimizer's state stays."""
        with self.network.lock:
            self.model.cpu()
            if self.network.device.type == "cuda":
                torch.cuda.empty_cache()

    def close(self) -> None:
        self._reference = None
        self._optimizer.state.clear()
        self.model.to_empty(device="meta")
        if self.network.device.type == "cuda":
            torch.cuda.empty_cache()

    def _open(self, source: str | Path, device: torch.device) -> tuple[Any, Any]:
        return load_pretrained(source, device)

    def _restart(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        self.origin = str(model)
        """The model that training started from."""
        self._reference = None
        self._optimizer, self._max_grad_norm = _adamw(self.model, optimizer), optimizer.max_grad_norm

    @torch.no_grad()
    def _score(self, network: Network, requests: Sequence[ScoreRequest], temperature: float) -> list[Floats]:
        scores = [np.zeros(len(request.tokens), np.float32) for request in requests]
        for scored in micro_batches(network, requests, temperature, self._settings.micro_batch_tokens):
            for index, positions, logprobs in scored:
                scores[index][positions] = logprobs.cpu().numpy()
        return scores

    def _saved_weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def _exported_weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def _identity(self) -> dict[str, Any]:
        return {
            "architecture": self.model.config.model_type,
            "shape": {name: list(weight.shape) for name, weight in self._saved_weights().items()},
            "vocabulary": hashlib.sha256(json.dumps(self.tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest(),
        }

    def _write(self, folder: Path, weights: dict[str, Tensor]) -> None:
        with writing(folder):
            self.model.save_pretrained(folder, state_dict=weights)
            self.tokenizer.save_pretrained(folder)
            make_portable(folder)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self.take_gpu(), self.network.lock:
            if self.model.device.type == "meta":
                raise InfrastructureError("The engine is closed.")
            try:
                if self.model.device != self.network.device:
                    self.model.to(self.network.device)
                yield
            except torch.OutOfMemoryError as error:
                advice = "Lower engine.micro_batch_tokens, or set engine.gradient_checkpointing=true."
                raise InfrastructureError(f"The GPU is out of memory. {advice}") from error


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except Exception as error:  # torch, safetensors and tokenizers each report a full disk in a way of their own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise InfrastructureError(f"Cannot write the model to {folder}: {first_line(cause)}") from error


def _adamw(model: torch.nn.Module, settings: OptimizerSettings) -> torch.optim.AdamW:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in trained if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in trained if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(settings.beta1, settings.beta2), eps=settings.eps, fused=True)


def _gather(examples: Sequence[Example], name: str, scored: list[Scored]) -> Tensor:
    return torch.from_numpy(np.concatenate([getattr(examples[part.request], name)[part.positions] for part in scored]))


def _read_checkpoint(path: Path, identity: dict[str, Any]) -> Any:
    if not path.is_file():
        raise UserError(f"There is no checkpoint in {path.parent}: {path.name} is missing.")
    try:
        # torch writes a checksum for each tensor, and does not check it.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("a checksum does not match")
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as a different error for each place where it can fall.
        raise UserError(f"The checkpoint {path} is damaged: {first_line(error)}") from error
    version = stored.get("version") if isinstance(stored, dict) else None
    if version != FORMAT_VERSION:
        raise UserError(f"The checkpoint {path} has format version {version}, and this release reads {FORMAT_VERSION}.")
    for part, value in identity.items():
        if stored["identity"][part] != value:
            raise UserError(f"The checkpoint {path} is of another model: its {part} is different.")
    return stored
