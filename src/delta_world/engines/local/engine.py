"""The local engine: one copy of the weights, which the sampler and the trainer take turns to use."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from delta_world.core.batch import Batch, Example, Floats
from delta_world.core.engine import Sample, SampleRequest, ScoreRequest, Update
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.engine import EngineSettings, OptimizerSettings
from delta_world.engines.local.checkpoint import load_checkpoint, save_checkpoint
from delta_world.engines.local.decoding import warn_if_cache_disagrees
from delta_world.engines.local.loading import first_line, load_pretrained, pick_device
from delta_world.engines.local.network import Network
from delta_world.engines.local.sampler import LocalSampler
from delta_world.engines.local.scoring import Scored, micro_batches
from delta_world.engines.loss import weighted_loss
from delta_world.engines.portable import make_portable
from delta_world.engines.versions import require_right_transformers

_LOSS_INPUTS = ("advantages", "old_logprobs", "reference_logprobs", "w_policy", "w_predict", "w_kl")


class LocalEngine:
    """An `Engine`, whose methods are described there."""

    def __init__(self, model: str | Path, settings: EngineSettings, optimizer: OptimizerSettings) -> None:
        device = pick_device(settings.device)
        if settings.threads is not None:
            torch.set_num_threads(settings.threads)
        require_right_transformers(model)
        self.model, self.tokenizer = load_pretrained(model, device)
        self._settings = settings
        self._network = Network(self.model, bfloat16=settings.precision == "bfloat16")
        warn_if_cache_disagrees(self._network)
        if settings.gradient_checkpointing:
            self._network.checkpoint_layers()
        self._reference: Network | None = None
        self._optimizer = _adamw(self.model, optimizer)
        self._max_grad_norm = optimizer.max_grad_norm
        self._in_use = threading.Lock()
        self._sampler = LocalSampler(self._network, settings, self._in_use)

    @property
    def trainer(self) -> Self:
        return self

    @property
    def sampler(self) -> Self:
        return self

    def sync_weights(self, version: int = 0) -> None:
        self.sync_sampler()

    async def sample(self, request: SampleRequest) -> Sample:
        return await self._sampler.sample(request)

    def score(self, requests: Sequence[ScoreRequest], temperature: float, *, reference: bool = False) -> list[Floats]:
        network = self._reference if reference else self._network
        if network is None:
            raise InfrastructureError("The reference model was asked for before it was loaded.")
        scores = [np.zeros(len(request.tokens), np.float32) for request in requests]
        with self._working(), torch.no_grad():
            for scored in micro_batches(network, requests, temperature, self._settings.micro_batch_tokens):
                for index, positions, logprobs in scored:
                    scores[index][positions] = logprobs.cpu().numpy()
        return scores

    def update(self, batch: Batch, learning_rate: float) -> Update:
        requests = [ScoreRequest(example.tokens, example.weighted) for example in batch.examples]
        with self._working():
            self._optimizer.zero_grad()
            sums = torch.zeros(3, dtype=torch.float64, device=self._network.device)
            for scored in micro_batches(self._network, requests, batch.temperature, self._settings.micro_batch_tokens):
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

    def sync_sampler(self) -> None:
        """The sampler reads the trainer's own weights and keeps nothing between batches, so it is always in step."""

    def load_reference(self, model: str | Path) -> None:
        frozen, tokenizer = load_pretrained(model, self._network.device)
        if tokenizer.get_vocab() != self.tokenizer.get_vocab():
            raise UserError(f"The reference model {model} does not have the vocabulary of the model being trained.")
        self._reference = Network(frozen.requires_grad_(False), bfloat16=self._network.bfloat16)

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        loaded, _ = load_pretrained(model, torch.device("cpu"))
        with self._working():
            self.model.load_state_dict(loaded.state_dict())
            self._reference = None
            self._optimizer, self._max_grad_norm = _adamw(self.model, optimizer), optimizer.max_grad_norm

    def save(self, folder: Path) -> None:
        with self._working(), _writing(folder):
            save_checkpoint(folder, self.model, self.tokenizer, self._optimizer)

    def load(self, folder: Path) -> None:
        with self._working():
            load_checkpoint(folder, self.model, self.tokenizer, self._optimizer)

    def export(self, folder: Path) -> None:
        with self._working(), _writing(folder):
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
            make_portable(folder)

    def close(self) -> None:
        self._sampler.close()
        self._reference = None
        self._optimizer.state.clear()
        self.model.to_empty(device="meta")
        if self._network.device.type == "cuda":
            torch.cuda.empty_cache()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._in_use:
            if self.model.device.type == "meta":
                raise InfrastructureError("The engine is closed.")
            try:
                yield
            except torch.OutOfMemoryError as error:
                advice = "Lower engine.micro_batch_tokens, or set engine.gradient_checkpointing=true."
                raise InfrastructureError(f"The GPU is out of memory. {advice}") from error


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except Exception as error:  # torch, safetensors and tokenizers each report a full disk in a way of their own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise InfrastructureError(f"Cannot write the model to {folder}: {first_line(cause)}") from error


def _adamw(model: torch.nn.Module, settings: OptimizerSettings) -> torch.optim.AdamW:
    groups = [
        {"params": [weight for weight in model.parameters() if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in model.parameters() if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(settings.beta1, settings.beta2), eps=settings.eps, fused=True)


def _gather(examples: Sequence[Example], name: str, scored: list[Scored]) -> Tensor:
    return torch.from_numpy(np.concatenate([getattr(examples[part.request], name)[part.positions] for part in scored]))
