"""Keeping the trainer, the sampler and the workspace busy at the same time."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any, Self, TypeVar

from delta_world.core.environment import Call, Environment
from delta_world.core.errors import InfrastructureError, UserError

T = TypeVar("T")

# A service builds a task's tables for the first statement that needs them, and keeps them for later episodes.
_FIRST_STATEMENT = Call("run_sql", {"query": "SELECT 1"})


class LookAhead:
    """Work for later steps, in the background. Whatever is unfinished when the block ends is cancelled."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._running: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A failure is raised only where the result is awaited."""
        running = asyncio.create_task(work)
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return running

    def build(self, tasks: Iterable[str]) -> None:
        """Have the service build tasks before they are played. Nothing waits for it, and its failures cost nothing."""
        for task in tasks:
            self.start(self._build(task))

    async def _build(self, task: str) -> None:
        with suppress(InfrastructureError, UserError):
            episode = await self._environment.open(task)
            try:
                await episode.call(_FIRST_STATEMENT)
            finally:
                await episode.close()
