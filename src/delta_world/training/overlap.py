"""Keeping the trainer and the workspace busy at the same time."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from delta_world.core.environment import Call, Environment
from delta_world.core.errors import InfrastructureError, UserError

# A service builds a task's tables for the first statement that needs them, and keeps them for later episodes.
_FIRST_STATEMENT = Call("run_sql", {"query": "SELECT 1"})


class LookAhead:
    """Has the service build tasks before they are played. Nothing waits for it, and its failures cost nothing."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._building: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for building in self._building:
            building.cancel()
        await asyncio.gather(*self._building, return_exceptions=True)

    def build(self, tasks: Iterable[str]) -> None:
        for task in tasks:
            building = asyncio.create_task(self._build(task))
            self._building.add(building)
            building.add_done_callback(self._building.discard)

    async def _build(self, task: str) -> None:
        with suppress(InfrastructureError, UserError):
            episode = await self._environment.open(task)
            try:
                await episode.call(_FIRST_STATEMENT)
            finally:
                await episode.close()
