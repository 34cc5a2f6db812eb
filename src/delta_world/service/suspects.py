"""Find the call that exhausts Spark's heap, so that it is the agent's error and no way to go unscored."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from delta_world.core.errors import InfrastructureError

T = TypeVar("T")


class HeapExhausted(InfrastructureError):
    """The Spark server ran out of heap during this work, which may or may not be the cause."""


class Suspects:
    """A request that met such a crash runs alone when it is replayed. If Spark crashes again, it is the cause."""

    def __init__(self) -> None:
        self._suspects: set[Hashable] = set()
        self._culprits: set[Hashable] = set()
        self._entrance = asyncio.Lock()
        self._idle = asyncio.Event()
        self._idle.set()
        self._running = 0

    async def run(self, key: Hashable, request: Callable[[], Awaitable[T]], answer_to_culprit: T) -> T:
        async with self._entrance:
            if key in self._suspects:
                await self._idle.wait()
                self._suspects.remove(key)
                try:
                    return await request()
                except HeapExhausted:
                    self._culprits.add(key)
                    raise
        if key in self._culprits:
            return answer_to_culprit
        self._running += 1
        self._idle.clear()
        try:
            return await request()
        except HeapExhausted:
            self._suspects.add(key)
            raise
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()
