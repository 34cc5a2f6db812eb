"""The nemo engine: a trainer and a sampler over NeMo RL's workers, which they call as NeMo RL's own loop does."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from delta_world.core.engine import Batch, Engine, Example, Floats, Sample, SampleRequest, ScoreRequest, Update
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import OptimizerSettings
from delta_world.engines.model_outline import WEIGHTS
from delta_world.engines.nemo import in_worker
from delta_world.engines.nemo.config import length_multiple, nemo_config, round_up, rows_multiple
from delta_world.engines.nemo.model_files import Checkpoint, ModelFiles
from delta_world.engines.nemo.objective import FIELDS, METRICS, WeightedLoss
from delta_world.engines.nemo.overrides import Tree

_Phase = Literal["stopped", "started", "sampling", "scoring", "training", "closed"]
_FILLER_LENGTH = 2
"""The shortest sequence that has a next token."""


def open_nemo(model: str | Path, settings: Settings, make_workers: Callable[..., Any]) -> Engine:
    """`make_workers` is `Workers`, which needs Ray and NeMo RL."""
    config = nemo_config(settings)
    with ExitStack() as opened:
        scratch = _make_scratch(settings.nemo.scratch_dir)
        opened.callback(shutil.rmtree, scratch, ignore_errors=True)
        files = ModelFiles(model, scratch / "model")
        phases = Phases(make_workers(config, settings.nemo, files), config["policy"], overlap=settings.train.overlap)
        opened.callback(phases.close)
        trainer = NemoTrainer(phases, config["policy"], files, scratch)
        return Engine(trainer, NemoSampler(phases), opened.pop_all().close)


class Phases:
    """All that the trainer and the sampler share: the workers, and whose turn it is. They start once, at first use.

    On a shared GPU the side that is not working has memory taken away, so every call first enters its phase.
    With `overlap`, each has its own GPU and they work at once: the sampler's weights change only in `enter_sampling`.
    """

    def __init__(self, workers: Any, policy: Tree, *, overlap: bool) -> None:
        self.workers = workers
        self.sampler_is_stale = True
        self._colocated = policy["generation"]["colocated"]["enabled"]
        self._overlap = overlap and not self._colocated
        self._sampler_has_weights = False
        self._phase: _Phase = "stopped"

    def enter(self, phase: Literal["scoring", "training"]) -> None:
        self._start()
        if self._phase == "sampling" and not self._overlap:
            self.workers.rest_sampler()
        if self._phase != phase:
            self.workers.prepare_trainer(training=phase == "training")
            self._phase = phase

    def enter_sampling(self) -> None:
        self._start()
        self.workers.require_sampler()
        if self.sampler_is_stale:
            self.workers.transfer_weights()
            self._sampler_has_weights = True
            if self._overlap:
                self.workers.rest_sampler()  # On its own GPU, it only forgets the old weights' prefixes.
        elif self._phase != "sampling" and self._colocated:
            self.workers.wake_sampler()
        self._phase, self.sampler_is_stale = "sampling", False

    def before_turn(self) -> None:
        if not (self._overlap and self._sampler_has_weights):
            self.enter_sampling()

    def close(self) -> None:
        if self._phase != "stopped":
            self.workers.stop()
        self._phase = "closed"

    def _start(self) -> None:
        if self._phase == "closed":
            raise InfrastructureError("The engine is closed.")
        if self._phase == "stopped":
            self._phase = "started"
            self.workers.start()


class NemoSampler:
    """A `Sampler` on NeMo RL's vLLM workers."""

    def __init__(self, phases: Phases) -> None:
        self._phases = phases
        self._version = 0

    async def sample(self, request: SampleRequest) -> Sample:
        version = self._version
        if request.max_new_tokens < 1:
            return Sample([], [], stopped=False, weights_version=version)
        self._phases.before_turn()
        return replace(await self._phases.workers.generate(request), weights_version=version)

    def sync_weights(self, version: int = 0) -> None:
        self._phases.enter_sampling()
        self._version = version


class NemoTrainer:
    """A `Trainer` on NeMo RL's Megatron workers."""

    def __init__(self, phases: Phases, policy: Tree, model: ModelFiles, scratch: Path) -> None:
        self.tokenizer = model.tokenizer
        self._phases = phases
        self._workers = phases.workers
        self._policy = policy
        self._model = model
        self._scratch = scratch
        self._has_reference = False
        self._unchanged = True
        """The weights are those of `_model`."""
        self._has_optimizer_state = False
        self._temperature = policy["generation"]["temperature"]

    def score(self, requests: Sequence[ScoreRequest], temperature: float, *, reference: bool = False) -> list[Floats]:
        if reference and not self._has_reference:
            raise InfrastructureError("The reference model was asked for before it was loaded.")
        if not requests:
            return []
        self._enter("scoring", temperature)
        tensors = scoring_tensors(requests, *self._multiples("logprob_batch_size"))
        rows = self._workers.score(tensors, reference).float().numpy()
        return [
            np.where(request.wanted, row[: len(request.tokens)], np.float32(0))
            for request, row in zip(requests, rows, strict=False)
        ]

    def update(self, batch: Batch, learning_rate: float) -> Update:
        """Megatron fails on a gradient that is not finite, before it is applied, so that is an error here."""
        examples = [example for example in batch.examples if example.weighted.any()]
        if not examples:
            return Update(loss=0.0, policy_loss=0.0, predict_loss=0.0, kl_loss=0.0, grad_norm=0.0)
        self._enter("training", batch.temperature)
        self._workers.in_trainer("Setting the learning rate", in_worker.set_learning_rate, rate=learning_rate)
        self._note_new_weights(unchanged=False, has_optimizer_state=True)
        tensors = training_tensors(examples, *self._multiples("train_micro_batch_size"))
        result = self._workers.train(tensors, WeightedLoss(batch.clip))
        sums = {name: float(sum(result["all_mb_metrics"][name])) for name in METRICS}
        return Update(**sums, grad_norm=float(result["grad_norm"]))

    def load_reference(self, model: str | Path) -> None:
        if not self._model.has_weights_of(model):
            raise UserError(f"The nemo engine's reference must be the model that it opened, and {model} is another.")
        if self._has_reference:
            return
        if not self._unchanged:
            raise InfrastructureError("The nemo engine cannot take a reference model after an update.")
        self._enter("scoring")
        self._workers.in_trainer("Keeping the reference model", in_worker.keep_reference)
        self._has_reference = True

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        """Of the optimizer's settings, only the betas change: the stages of a run differ in no other."""
        files = ModelFiles(model, Path(tempfile.mkdtemp(dir=self._scratch), "model"))
        self._enter("training")
        self._model, self._has_reference = files, False
        self._note_new_weights(unchanged=True, has_optimizer_state=False)
        betas = optimizer.beta1, optimizer.beta2
        self._workers.in_trainer("Loading the model", in_worker.load_weights, folder=str(files.folder), betas=betas)

    def save(self, folder: Path) -> None:
        self._enter("training")
        checkpoint = Checkpoint(folder, self._has_optimizer_state)
        folder.mkdir(parents=True, exist_ok=True)
        self._workers.save(**checkpoint.paths)
        checkpoint.write_manifest()

    def load(self, folder: Path) -> None:
        checkpoint = Checkpoint.open(folder)
        self._enter("scoring")  # Which frees the gradients' memory for the copies that loading makes.
        self._note_new_weights(unchanged=False, has_optimizer_state=checkpoint.has_optimizer)
        self._workers.in_trainer("Loading the checkpoint", in_worker.load_checkpoint, **checkpoint.paths)

    def export(self, folder: Path) -> None:
        if self._unchanged:
            self._model.copy(folder)
            return
        self._enter("training")
        folder.mkdir(parents=True, exist_ok=True)
        self._workers.in_trainer("The export", in_worker.write_weights, path=str(folder.resolve() / WEIGHTS))
        self._model.complete_export(folder)

    def _note_new_weights(self, *, unchanged: bool, has_optimizer_state: bool) -> None:
        self._unchanged, self._has_optimizer_state = unchanged, has_optimizer_state
        self._phases.sampler_is_stale = True

    def _enter(self, phase: Literal["scoring", "training"], temperature: float | None = None) -> None:
        self._phases.enter(phase)
        if temperature not in (None, self._temperature):
            self._workers.in_trainer("Setting the temperature", in_worker.set_temperature, temperature=temperature)
            self._temperature = temperature

    def _multiples(self, batch_size_key: str) -> tuple[int, int]:
        return rows_multiple(self._policy, self._workers.replicas, batch_size_key), length_multiple(self._policy)


def _make_scratch(parent: Path | None) -> Path:
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="delta-world-nemo-", dir=parent))
    except OSError as error:
        raise UserError(
            f"Cannot write in nemo.scratch_dir, {parent or tempfile.gettempdir()}: {error.strerror}."
        ) from None


def scoring_tensors(requests: Sequence[ScoreRequest], rows_multiple: int, length_multiple: int) -> dict[str, Tensor]:
    """NeMo RL splits a batch evenly, so masked rows are added after the real ones to reach `rows_multiple`."""
    lengths = [len(request.tokens) for request in requests]
    rows = round_up(len(lengths), rows_multiple)
    lengths += [_FILLER_LENGTH] * (rows - len(lengths))
    shape = rows, round_up(max(_FILLER_LENGTH, *lengths), length_multiple)
    return {
        "input_ids": _padded([request.tokens for request in requests], shape, np.int64),
        "input_lengths": torch.tensor(lengths, dtype=torch.int32),
        "token_mask": _padded([request.wanted for request in requests], shape, np.int64),
        "sample_mask": (torch.arange(rows) < len(requests)).float(),
    }


def training_tensors(examples: Sequence[Example], rows_multiple: int, length_multiple: int) -> dict[str, Tensor]:
    """Padding and added rows have no weight, so they change neither the loss nor its gradient."""
    requests = [ScoreRequest(example.tokens, example.weighted) for example in examples]
    tensors = scoring_tensors(requests, rows_multiple, length_multiple)
    shape = tuple(tensors["input_ids"].shape)
    for ours, theirs in FIELDS.items():
        tensors[theirs] = _padded([getattr(example, ours) for example in examples], shape, np.float32)
    return tensors


def _padded(rows: Sequence[NDArray], shape: tuple[int, ...], dtype: type) -> Tensor:
    """The padding is token 0. Any would do: the model is causal, and NeMo RL goes by the lengths."""
    block: NDArray = np.zeros(shape, dtype)
    for line, row in zip(block, rows, strict=False):
        line[: len(row)] = row
    return torch.from_numpy(block)
