"""Sample from a server, and keep it alive and on the right weights without the episodes noticing."""

import asyncio
import logging
import threading
import time

from delta_world.core.batch import Floats
from delta_world.core.engine import Sample, SampleRequest
from delta_world.core.errors import EngineLost, InfrastructureError, UserError
from delta_world.engines.vllm.api import Api, ServerFailed, ServerHung
from delta_world.engines.vllm.server import Server
from delta_world.engines.vllm.weights import Weights, Witness

_IDLE_S = 3.0
"""No server restarts faster. After a longer silence it may have, and be back on the weights that it started with."""
_BLIPS = 3
"""How often one request may fail on a server that is otherwise well."""

_log = logging.getLogger(__name__)


class ServerSampler:
    """All its work is on an event loop of its own, so that blocking and asynchronous callers can share it."""

    _api: Api
    _weights: Weights

    def __init__(self, server: Server, restarts: int) -> None:
        self._server = server
        self._restarts = restarts
        self.witness = Witness()
        self._life = 0
        """Counts the times that the server was brought up, so that many requests report one death once."""
        self._deaths = 0
        self._lost: str | None = None
        self._in_flight = 0
        self._heard = 0.0
        self._tending = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="vllm", daemon=True)
        self._thread.start()

    def load(self, weights: Weights) -> None:
        """Return once the server has these weights. The first call brings it up."""
        asyncio.run_coroutine_threadsafe(self._load(weights), self._loop).result()

    async def sample(self, request: SampleRequest) -> Sample:
        if self._loop.is_closed():
            raise InfrastructureError("The sampler is closed.")
        if request.max_new_tokens < 1:
            return Sample([], [], stopped=False)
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
        async with self._tending:
            self._weights, self._deaths, self._lost = weights, 0, None
            try:
                await (self._reload() if self._life else self._bring_up())
            except ServerFailed as failure:
                if not self._life:
                    words = self._server.last_words()
                    raise InfrastructureError(f"The vLLM server failed at once: {failure}. {words}") from None
                await self._revive(failure)

    async def _sample(self, request: SampleRequest) -> Sample:
        blips = 0
        while True:
            async with self._tending:
                if not self._lost and not self._in_flight and time.monotonic() - self._heard > _IDLE_S:
                    await self._tend()
                if self._lost:
                    raise EngineLost(self._lost)
                life = self._life
            self._in_flight += 1
            try:
                sample = await self._api.sample(request, self._weights.salt)
                self._heard = time.monotonic()
                return sample
            except ServerFailed as error:
                failure = error
            finally:
                self._in_flight -= 1
            async with self._tending:
                if life == self._life and not self._lost:
                    await self._tend(failure)
                blips += life == self._life and not self._lost
            if blips == _BLIPS:
                raise InfrastructureError(f"The vLLM server could not sample a turn: {failure}")

    async def _tend(self, failure: ServerFailed | None = None) -> None:
        """Leave the server well and on the right weights, or give it up for lost."""
        try:
            if death := failure if isinstance(failure, ServerHung) else await self._examine():
                await self._revive(death)
        except (InfrastructureError, UserError) as error:
            self._lost = str(error)

    async def _examine(self) -> ServerFailed | None:
        try:
            if not self.witness.recognises(await self._read_probe()):
                await self._reload()
        except ServerFailed as failure:
            return failure
        return None

    async def _revive(self, failure: ServerFailed) -> None:
        while self._deaths < self._restarts:
            self._deaths += 1
            _log.warning(f"Warning: the vLLM server failed: {str(failure).rstrip('.')}. Episodes wait for it.")
            try:
                return await self._bring_up()
            except ServerFailed as error:
                failure = error
        raise EngineLost(
            f"The vLLM server failed {self._deaths + 1} time(s) in one step, and sampler.restarts is {self._restarts}."
            f" The last time, {str(failure).rstrip('.')}. {self._server.last_words()}"
        )

    async def _bring_up(self) -> None:
        self._api = await self._server.bring_up(self._weights.folder)
        self.witness.accept(self._weights, await self._read_probe())
        self._life += 1

    async def _reload(self) -> None:
        await self._api.load_weights(self._weights.folder)
        self.witness.accept(self._weights, await self._read_probe())

    async def _read_probe(self) -> Floats:
        logprobs = await self._api.score(self._weights.probe)
        self._heard = time.monotonic()
        return logprobs


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
