"""Sample turns on a thread of their own, batching whichever requests are waiting."""

import asyncio
import random
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import torch
from torch import Tensor

from delta_world.core.engine import Sample, SampleRequest
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.engine import EngineSettings
from delta_world.engines.local.decoding import start_decoding
from delta_world.engines.local.network import Network
from delta_world.engines.model_outline import first_line

_GATHER_S = 0.002
"""A batch starts once no request has arrived for this long."""

_Key = TypeVar("_Key", bound=Hashable)


class _Turn:
    """A request on its way to a sample. Its waiter may cancel `future` at any moment."""

    def __init__(self, request: SampleRequest, version: int) -> None:
        self.request = request
        self.version = version
        self.prompt = tuple(map(int, request.tokens))
        self.random = random.Random(int(request.seed))
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.future: Future[Sample] = Future()

    def add(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        stopped = token in self.request.stop_tokens
        if stopped or len(self.tokens) >= self.request.max_new_tokens:
            with suppress(InvalidStateError):
                self.future.set_result(Sample(self.tokens, self.logprobs, stopped, self.version))

    def fail(self, error: Exception) -> None:
        failure = InfrastructureError(f"The sampler failed: {first_line(error)}")
        failure.__cause__ = error
        with suppress(InvalidStateError):
            self.future.set_exception(failure)


class LocalSampler:
    """A `Sampler` on the trainer's own network. It draws from the whole distribution, with no top-k or top-p."""

    def __init__(self, network: Network, settings: EngineSettings) -> None:
        self._network = network
        self._settings = settings
        self._version = 0
        self._waiting: list[_Turn] = []
        self._waiting_lock = threading.Lock()
        self._closed = False
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sampler")

    async def sample(self, request: SampleRequest) -> Sample:
        turn = _Turn(request, self._version)
        # Checked here, so that a bad request fails alone and not with its batch.
        if not turn.prompt or min(turn.prompt) < 0 or max(turn.prompt) >= self._network.vocabulary:
            raise InfrastructureError("The sampler got a prompt that is empty or has a token that the model lacks.")
        if not request.temperature > 0:
            raise InfrastructureError(f"The sampler got the temperature {request.temperature}, which is not above 0.")
        if request.max_new_tokens < 1:
            return Sample([], [], stopped=False, weights_version=self._version)
        with self._waiting_lock:
            if self._closed:
                raise InfrastructureError("The sampler is closed.")
            self._waiting.append(turn)
            self._thread.submit(self._serve_batch)
        return await asyncio.wrap_future(turn.future)

    def sync_weights(self, version: int = 0) -> None:
        """There is nothing to copy, and no cache is kept between batches."""
        self._version = version

    def close(self) -> None:
        """Fail every request that is not yet answered, and wait for the thread."""
        with self._waiting_lock:
            self._closed = True
        self._thread.shutdown()

    def _serve_batch(self) -> None:
        """Runs once for each request and serves at least the oldest, so none is left waiting."""
        seen = 0
        while seen < len(self._waiting) < self._settings.sample_batch_size:
            seen = len(self._waiting)
            time.sleep(_GATHER_S)
        if not (turns := self._take_batch()):
            return
        try:
            with self._network.lock, torch.no_grad(), self._network.autocast():
                self._generate(turns)
        except Exception as error:
            for turn in turns:
                turn.fail(error)

    def _take_batch(self) -> list[_Turn]:
        with self._waiting_lock:
            waiting = [turn for turn in self._waiting if not turn.future.done()]
            count = longest = 0
            for turn in waiting[: self._settings.sample_batch_size]:
                longest = max(longest, len(turn.prompt))
                if count and (count + 1) * longest > self._settings.sample_batch_tokens:
                    break
                count += 1
            self._waiting = waiting[count:]
            return waiting[:count]

    def _generate(self, turns: list[_Turn]) -> None:
        """Turns share a row for as long as their tokens are the same, as those of a group often are."""
        self._stop_if_closed()
        prompts, rows = _distinct([turn.prompt for turn in turns])
        decoder = start_decoding(self._network, prompts)
        while True:
            self._draw(turns, decoder.hidden[rows])
            going = [(turn, row) for turn, row in zip(turns, rows, strict=True) if not turn.future.done()]
            if not going:
                return
            self._stop_if_closed()
            turns = [turn for turn, _ in going]
            steps, rows = _distinct([(row, turn.tokens[-1]) for turn, row in going])
            decoder.advance([row for row, _ in steps], [token for _, token in steps])

    def _draw(self, turns: list[_Turn], hidden: Tensor) -> None:
        """Invert each turn's distribution at a number from the turn's own generator."""
        temperatures = torch.tensor([[turn.request.temperature] for turn in turns], device=hidden.device)
        logprobs = self._network.log_softmax(hidden, temperatures)
        cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
        if not cumulative[:, -1].isfinite().all():
            raise FloatingPointError("the model's logits are not finite")
        points = cumulative.new_tensor([[turn.random.random()] for turn in turns]) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points, right=True)
        for turn, [token], [logprob] in zip(turns, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True):
            turn.add(token, logprob)

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise InfrastructureError("it was closed")


def _distinct(keys: Sequence[_Key]) -> tuple[list[_Key], list[int]]:
    """The distinct keys, and each key's place among them."""
    places: dict[_Key, int] = {}
    found = [places.setdefault(key, len(places)) for key in keys]
    return list(places), found
