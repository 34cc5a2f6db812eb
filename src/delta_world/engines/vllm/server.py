"""The two kinds of server: one that the run starts, and one that someone else does."""

import asyncio
import logging
import re
import shlex
import socket
import tempfile
import time
from pathlib import Path

import torch

from delta_world.core.child_process import ChildProcess
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings import Settings
from delta_world.engines.vllm.api import Api, ServerFailed
from delta_world.engines.vllm.options import (
    HOST,
    require_reloading,
    sampler_options,
    server_command,
    server_environment,
    serves_adapters,
)

_POLL_S = 0.1
_BAD_OPTIONS = 2
"""The exit status of a command line that cannot be parsed."""

_log = logging.getLogger(__name__)


class OwnServer:
    def __init__(self, settings: Settings, gpu: int | None, scratch: Path) -> None:
        self._settings = settings
        self._gpu = gpu
        self._process: ChildProcess | None = None
        self._log_file = scratch / "vllm.log"
        self._model = scratch / "model"

    async def bring_up(self, weights: Path) -> Api:
        """Give a server that answers and has these weights, at first and after each failure."""
        again = self._process is not None
        if self._process:
            await asyncio.to_thread(self._process.stop)
            _log.warning(f"Starting vLLM again. {self.log_hint()}")
        self._log_file.unlink(missing_ok=True)
        settings, port = self._settings, _free_port()
        # vLLM keys its compiled kernels by the model's configuration and path, so the path must be the same each time.
        self._model.unlink(missing_ok=True)
        self._model.symlink_to(weights.absolute())
        command = server_command(settings, Path(self._model.name), port, self._gpu)
        environment = server_environment(settings, self._gpu)
        self._process = ChildProcess(command, self._log_file, environment, cwd=self._model.parent)
        api, deadline = Api(f"http://{HOST}:{port}", settings.sampler), time.monotonic() + settings.sampler.timeout_s
        while not await api.is_healthy():
            if (status := self._process.status) is not None:
                kind = UserError if status == _BAD_OPTIONS else ServerFailed if again else InfrastructureError
                raise kind(f"vLLM ended with status {status} as it started. {self.log_hint()}")
            if time.monotonic() > deadline:
                limit = f"{settings.sampler.timeout_s:g} seconds, which is sampler.timeout_s"
                raise InfrastructureError(f"vLLM did not start in {limit}. {self.log_hint()}")
            await asyncio.sleep(_POLL_S)
        return api

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()

    def log_hint(self) -> str:
        """Keep a failed server's log, and quote its first error: those after it are only consequences."""
        text = self._log_file.read_text("utf-8", errors="replace")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="vllm-", suffix=".log", delete=False) as kept:
            kept.write(text)
        cause = re.search(r"(?:\w+Error|\w*Exception|(?<=: )error): .+", text)
        return f"Its log is {kept.name}" + (f", which says {cause[0].strip()[:300]!r}." if cause else ".")


class RunningServer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api = Api(str(settings.sampler.url), settings.sampler)

    async def bring_up(self, weights: Path) -> Api:
        api, patience_s = self._api, self._settings.sampler.timeout_s
        deadline = time.monotonic() + patience_s
        if not await api.is_healthy():
            _log.warning(f"No vLLM server answers at {api.url}. Waiting for up to {patience_s:g} seconds.")
            while not await api.is_healthy():
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"No vLLM server answers at {api.url}.")
                await asyncio.sleep(_POLL_S)
        require_reloading(await api.version(), f"The server at {api.url}")
        await self._check_configuration()
        try:
            await api.load_weights(weights)
        except ServerFailed as failure:
            needs = "It must serve a model of the same shape, and see sampler.weights_dir at the same path"
            raise ServerFailed(f"it could not load {weights}. {needs}; {failure}") from None
        return api

    def log_hint(self) -> str:
        return "Its own log may say why."

    def close(self) -> None:
        """The server is not ours to stop. It keeps the last weights."""

    async def _check_configuration(self) -> None:
        """A server may be safer than the settings allow, but not riskier."""
        sampler, options = self._settings.sampler, shlex.join(sampler_options(self._settings))
        try:
            found = await self._api.configuration()
        except ServerFailed as failure:  # vLLM's route fails in an environment that has no pip.
            _log.warning(f"Warning: the vLLM server does not tell its options: {failure}. They should be {options}")
            return
        faults = {
            "gives log-probabilities that ignore the temperature": found["logprobs_mode"] != "processed_logprobs",
            "uses CUDA graphs, though sampler.eager is true": sampler.eager and not found["enforce_eager"],
            "caches prefixes, though sampler.prefix_caching is false": (
                found["enable_prefix_caching"] and not sampler.prefix_caching
            ),
            f"takes only {found['max_model_len']} tokens, fewer than agent.context_tokens": (
                found["max_model_len"] < self._settings.agent.context_tokens
            ),
        }
        if any(faults.values()):
            raise UserError(
                f"The vLLM server at {self._api.url} {', and '.join(fault for fault, has in faults.items() if has)}."
                f" Start it with {options}"
            )


Server = OwnServer | RunningServer


def choose_server(settings: Settings, trainer: torch.device, scratch: Path) -> Server:
    if settings.sampler.url:
        return RunningServer(settings)
    gpu = settings.sampler.gpu
    if gpu is None and trainer.type == "cuda":
        gpu = trainer.index or 0
    if gpu is not None and serves_adapters(settings) and settings.engine.precision != "bfloat16":
        raise UserError("On a GPU, vLLM has no float32 kernels for LoRA. Set engine.precision=bfloat16.")
    return OwnServer(settings, gpu, scratch)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
