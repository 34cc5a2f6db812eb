"""The nemo engine: our loop's requests, as the calls that NeMo RL's own loop makes to its workers."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from delta_world.core.batch import Batch, Floats
from delta_world.core.engine import Sample, SampleRequest, ScoreRequest, Update
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import OptimizerSettings
from delta_world.engines.nemo import in_worker
from delta_world.engines.nemo.checkpoint import Checkpoint
from delta_world.engines.nemo.config import length_multiple, nemo_config, rows_multiple
from delta_world.engines.nemo.model_files import WEIGHTS, ModelFiles
from delta_world.engines.nemo.objective import METRICS, WeightedLoss
from delta_world.engines.nemo.tensors import scoring_tensors, training_tensors

_Phase = Literal["stopped", "started", "sampling", "scoring", "training"]


class NemoEngine:
    """An `Engine`, whose methods are described there. `make_workers` is `Workers`, which needs Ray and NeMo RL.

    The workers start at first use, and once. On a shared GPU the side that is not working has memory taken away, so
    every call first enters its phase.
    """

    def __init__(self, model: str | Path, settings: Settings, make_workers: Callable[..., Any]) -> None:
        config = nemo_config(settings)
        self._policy = config["policy"]
        self._colocated = self._policy["generation"]["colocated"]["enabled"]
        self._scratch = _make_scratch(settings.nemo.scratch_dir)
        try:
            self._model = ModelFiles(model, self._scratch / "model")
            self.tokenizer = self._model.tokenizer
            self._workers = make_workers(config, settings.nemo, self._model)
        except BaseException:
            shutil.rmtree(self._scratch)
            raise
        self._name = model
        self._phase: _Phase = "stopped"
        self._closed = False
        self._has_reference = False
        self._unchanged = True
        """The weights are those of `_model`."""
        self._has_optimizer_state = False
        self._sampler_is_stale = True
        self._temperature = self._policy["generation"]["temperature"]

    @property
    def trainer(self) -> Self:
        return self

    @property
    def sampler(self) -> Self:
        return self

    def sync_weights(self, version: int = 0) -> None:
        self.sync_sampler()

    async def sample(self, request: SampleRequest) -> Sample:
        if request.max_new_tokens < 1:
            return Sample([], [], stopped=False)
        self.sync_sampler()
        sample: Sample = await self._workers.generate(request)
        return sample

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
        self._unchanged, self._has_optimizer_state, self._sampler_is_stale = False, True, True
        tensors = training_tensors(examples, *self._multiples("train_micro_batch_size"))
        result = self._workers.train(tensors, WeightedLoss(batch.clip))
        sums = {name: float(sum(result["all_mb_metrics"][name])) for name in METRICS}
        return Update(**sums, grad_norm=float(result["grad_norm"]))

    def sync_sampler(self) -> None:
        self._start()
        self._workers.require_sampler()
        if self._sampler_is_stale:
            self._workers.transfer_weights()
        elif self._phase != "sampling" and self._colocated:
            self._workers.wake_sampler()
        self._phase, self._sampler_is_stale = "sampling", False

    def load_reference(self, model: str | Path) -> None:
        if str(model) != str(self._name) and not self._model.has_weights_of(model):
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
        self._model, self._name, self._sampler_is_stale = files, model, True
        self._unchanged, self._has_optimizer_state, self._has_reference = True, False, False
        betas = optimizer.beta1, optimizer.beta2
        self._workers.in_trainer("Loading the model", in_worker.load_weights, folder=str(files.folder), betas=betas)

    def save(self, folder: Path) -> None:
        self._enter("training")
        checkpoint = Checkpoint(folder, self._has_optimizer_state)
        folder.mkdir(parents=True, exist_ok=True)
        self._workers.save(**checkpoint.paths)
        checkpoint.seal()

    def load(self, folder: Path) -> None:
        checkpoint = Checkpoint.open(folder)
        self._enter("scoring")  # Which frees the gradients' memory for the copies that loading makes.
        self._unchanged, self._has_optimizer_state, self._sampler_is_stale = False, checkpoint.has_optimizer, True
        self._workers.in_trainer("Loading the checkpoint", in_worker.load_checkpoint, **checkpoint.paths)

    def export(self, folder: Path) -> None:
        if self._unchanged:
            self._model.copy(folder)
            return
        self._enter("training")
        folder.mkdir(parents=True, exist_ok=True)
        self._workers.in_trainer("The export", in_worker.write_weights, path=str(folder.resolve() / WEIGHTS))
        self._model.complete_export(folder)

    def close(self) -> None:
        if self._phase != "stopped" and not self._closed:
            self._workers.stop()
        self._closed = True
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _start(self) -> None:
        if self._closed:
            raise InfrastructureError("The engine is closed.")
        if self._phase == "stopped":
            self._phase = "started"
            self._workers.start()

    def _enter(self, phase: Literal["scoring", "training"], temperature: float | None = None) -> None:
        self._start()
        if self._phase == "sampling":
            self._workers.rest_sampler()
        if self._phase != phase:
            self._workers.prepare_trainer(training=phase == "training")
            self._phase = phase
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
