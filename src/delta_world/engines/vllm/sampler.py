"""Sample from a server, and keep it alive and on the right weights without the episodes noticing."""

import asyncio
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from delta_world.core.engine import Floats, Sample, SampleRequest
from delta_world.core.errors import EngineLost, InfrastructureError, UserError
from delta_world.engines.vllm.api import Api, ServerFailed, ServerHung
from delta_world.engines.vllm.server import Server
from delta_world.engines.vllm.weights import ReloadCheck, Weights

_IDLE_S = 3.0
"""No server restarts faster. After a longer silence it may have, and be back on the weights that it started with."""
_ATTEMPTS = 3
"""How often one request may fail on a server that is otherwise healthy."""
_POLL_S = 0.01

_log = logging.getLogger(__name__)


class ServerSampler:
    """A `Sampler` that leaves its server alone until the first `sync_weights`, so that SFT runs without one.

    It works on an event loop of its own, so that blocking and asynchronous callers can share it.
    """

    _api: Api
    _weights: Weights

    def __init__(self, server: Server, publish: Callable[[int], Weights], restarts: int) -> None:
        self._server = server
        self._publish = publish
        self.take_gpu: Callable[[], None] = lambda: None
        """Called before the server starts or wakes. A trainer that takes turns on the GPU leaves it."""
        self._asleep = False
        self._folders: set[Path] = set()
        self._started_on: Path | None = None
        self._restarts = restarts
        self._check = ReloadCheck()
        self._starts = 0
        """Counts the times that the server was brought up, so that many requests report one crash once."""
        self._crashes = 0
        self._lost: str | None = "The vLLM server has not been given any weights."
        self._in_flight = 0
        self._answered_at = 0.0
        self._lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="vllm", daemon=True)
        self._thread.start()

    def sync_weights(self, version: int = 0) -> None:
        """Returns once the server has them."""
        weights = self._publish(version)
        asyncio.run_coroutine_threadsafe(self._load(weights), self._loop).result()
        folders = {weights.folder, weights.adapter or weights.folder}
        for folder in self._folders - folders:
            shutil.rmtree(folder, ignore_errors=True)
        self._folders = folders

    @contextmanager
    def asleep(self) -> Iterator[None]:
        """Let the turns under way end, free the server's GPU memory, and hold new turns back. The next one wakes it."""
        if self._loop.is_closed():
            raise InfrastructureError("The engine is closed.")
        asyncio.run_coroutine_threadsafe(self._lock_and_sleep(), self._loop).result()
        try:
            yield
        finally:
            with suppress(RuntimeError):  # The sampler was closed meanwhile.
                self._loop.call_soon_threadsafe(self._lock.release)

    async def sample(self, request: SampleRequest) -> Sample:
        if self._loop.is_closed():
            raise InfrastructureError("The sampler is closed.")
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._sample(request), self._loop))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._server.close()

    async def _load(self, weights: Weights) -> None:
        async with self._lock:
            self._weights, self._crashes = weights, 0
            try:
                await (self._reload() if self._starts else self._bring_up())
            except ServerFailed as failure:
                if not self._starts:
                    hint = self._server.log_hint()
                    raise InfrastructureError(f"The vLLM server failed at once: {failure}. {hint}") from None
                await self._restart(failure)
            self._lost = None

    async def _lock_and_sleep(self) -> None:
        await self._lock.acquire()
        await self._drain()
        if self._asleep or not self._starts:
            return
        self._asleep = True
        if not self._lost:
            try:
                return await self._api.sleep()
            except (InfrastructureError, UserError) as failure:
                _log.warning(f"Warning: the vLLM server did not go to sleep: {failure}. {self._server.log_hint()}")
        self._server.close()  # That frees its memory too.
        self._started_on = None

    async def _wake(self) -> None:
        if self._started_on is None:
            raise ServerFailed("it had to be stopped")
        if self._asleep:
            self.take_gpu()
            await self._api.wake()
            self._asleep = False

    async def _drain(self) -> None:
        while self._in_flight:
            await asyncio.sleep(_POLL_S)

    async def _sample(self, request: SampleRequest) -> Sample:
        attempts = 0
        while True:
            async with self._lock:
                was_idle = not self._in_flight and time.monotonic() - self._answered_at > _IDLE_S
                if not self._lost and (was_idle or self._asleep):
                    await self._recover()
                if self._lost:
                    raise EngineLost(self._lost)
                starts, weights = self._starts, self._weights
            if request.max_new_tokens < 1:
                return Sample([], [], stopped=False, weights_version=weights.version)
            self._in_flight += 1
            try:
                sample = await self._api.sample(request, weights.salt)
                self._answered_at = time.monotonic()
                return replace(sample, weights_version=weights.version)
            except ServerFailed as error:
                failure = error
            finally:
                self._in_flight -= 1
            async with self._lock:
                if starts == self._starts and not self._lost:
                    await self._recover(failure)
                attempts += starts == self._starts and not self._lost
            if attempts == _ATTEMPTS:
                raise InfrastructureError(f"The vLLM server could not sample a turn: {failure}")

    async def _recover(self, failure: ServerFailed | None = None) -> None:
        """Leave the server healthy and on the right weights, or give it up for lost."""
        try:
            if crash := failure if isinstance(failure, ServerHung) else await self._find_failure():
                await self._restart(crash)
        except (InfrastructureError, UserError) as error:
            self._lost = str(error)

    async def _find_failure(self) -> ServerFailed | None:
        try:
            await self._wake()
            if not self._check.recognises(await self._read_probe()):
                await self._reload()
        except ServerFailed as failure:
            return failure
        return None

    async def _restart(self, failure: ServerFailed) -> None:
        while self._crashes < self._restarts:
            self._crashes += 1
            _log.warning(f"Warning: the vLLM server failed: {str(failure).rstrip('.')}. Episodes wait for it.")
            try:
                return await self._bring_up()
            except ServerFailed as error:
                failure = error
        raise EngineLost(
            f"The vLLM server failed {self._crashes + 1} time(s) in one step, and sampler.restarts is {self._restarts}."
            f" The last time, {str(failure).rstrip('.')}. {self._server.log_hint()}"
        )

    async def _bring_up(self) -> None:
        weights = self._weights
        self.take_gpu()
        self._asleep = False
        self._api, self._started_on = await self._server.bring_up(weights.folder), weights.folder
        if weights.adapter:
            await self._api.load_adapter(weights.adapter)
        self._check.accept(weights, await self._read_probe())
        self._starts += 1

    async def _reload(self) -> None:
        weights = self._weights
        if weights.adapter:
            await self._drain()  # For a turn under way, vLLM would read the old adapter again, whose files are to go.
            if weights.folder != self._started_on:
                self._server.close()
                return await self._bring_up()
        await self._wake()
        await (self._api.load_adapter(weights.adapter) if weights.adapter else self._api.load_weights(weights.folder))
        self._check.accept(weights, await self._read_probe())

    async def _read_probe(self) -> Floats:
        logprobs = await self._api.score(self._weights.probe)
        self._answered_at = time.monotonic()
        return logprobs


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
