"""The local engine, with a vLLM server in place of its own sampler."""

import asyncio
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from delta_world.core.child_process import scratch_folder
from delta_world.core.engine import Sample, SampleRequest, ScoreRequest
from delta_world.core.errors import EngineLost, UserError
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import OptimizerSettings
from delta_world.engines.local.engine import LocalEngine
from delta_world.engines.vllm.command import check_sampler_settings, vllm_version
from delta_world.engines.vllm.sampler import ServerSampler
from delta_world.engines.vllm.server import OwnServer, RunningServer, Server
from delta_world.engines.vllm.weights import Weights

_PROBE = "SELECT region, sum(amount) FROM workspace.sales.orders WHERE day > 20 GROUP BY region; the result is 7,341."
_PROBE_TOKENS = 32


class ServedEngine(LocalEngine):
    """The server is left alone until it is first needed, so a warm start runs without one."""

    def __init__(self, model: str | Path, settings: Settings) -> None:
        check_sampler_settings(settings)
        if settings.sampler.python:
            vllm_version(settings.sampler.python)  # Refuses a Python without vLLM before the model is loaded.
        super().__init__(model, settings.engine, settings.optimizer)
        words = self.tokenizer.encode(_PROBE, add_special_tokens=False)
        self._probe = np.resize(np.array(words, np.int64), min(_PROBE_TOKENS, settings.agent.context_tokens - 1))
        self._held = ExitStack()
        self._scratch = self._held.enter_context(_weights_folder(settings.sampler.weights_dir))
        self._served = ServerSampler(self._choose_server(settings), settings.sampler.restarts)
        self._syncing = threading.RLock()
        self._versions = 0
        self._tried = False

    async def sample(self, request: SampleRequest) -> Sample:
        if not self._versions:
            await asyncio.to_thread(self._sync_once)
        return await self._served.sample(request)

    def sync_sampler(self) -> None:
        with self._syncing:
            # Never the path of the version before, whose files the server may still have mapped.
            folder = self._scratch / f"weights-{self._versions}"
            with _untied(self.model):
                self.export(folder)
            [logprobs] = self.score([ScoreRequest(self._probe, np.ones(len(self._probe), bool))], 1.0)
            if self._network.device.type == "cuda":
                torch.cuda.empty_cache()
            for file in folder.iterdir():
                file.chmod(0o644)  # safetensors writes for the owner alone.
            self._served.load(Weights(folder, self._probe.tolist(), logprobs[1:]))
            shutil.rmtree(self._scratch / f"weights-{self._versions - 1}", ignore_errors=True)
            self._versions += 1

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        super().reset(model, optimizer)
        self._served.witness.start_over()

    def close(self) -> None:
        self._served.close()
        self._held.close()
        super().close()

    def _sync_once(self) -> None:
        """Many turns may be waiting, and only one should start a server."""
        with self._syncing:
            if not self._versions and not self._tried:
                self._tried = True
                self.sync_sampler()
            if not self._versions:
                raise EngineLost("The vLLM server could not be brought up.")

    def _choose_server(self, settings: Settings) -> Server:
        if settings.sampler.url:
            return RunningServer(settings)
        gpu, device = settings.sampler.gpu, self._network.device
        return OwnServer(settings, (device.index or 0) if gpu is None and device.type == "cuda" else gpu, self._scratch)


@contextmanager
def _weights_folder(parent: Path | None) -> Iterator[Path]:
    if parent and not _is_writable(parent):
        raise UserError(f"sampler.weights_dir is {parent}, which is not a folder that can be written to.")
    with scratch_folder(parent, "delta-world-weights-") as folder:
        if parent:
            folder.chmod(0o755)  # The server may run as another user.
        yield folder


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)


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
