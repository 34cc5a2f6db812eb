"""Where the open episodes are: with the sampler, or waiting on tools."""

from collections.abc import Awaitable
from time import perf_counter
from typing import TypeVar

import numpy as np

from delta_world.core.formats import Record

T = TypeVar("T")

_POINTS = 24


class Activity:
    """Changed from the event loop alone. Any thread may read `now`."""

    def __init__(self) -> None:
        self.now = {"generating": 0, "waiting": 0}
        self._changes: list[tuple[float, int, int]] = []

    async def generating(self, turn: Awaitable[T]) -> T:
        return await self._count("generating", turn)

    async def waiting(self, call: Awaitable[T]) -> T:
        return await self._count("waiting", call)

    def take_figures(self) -> Record:
        """The mean counts since the last call: over the whole time, and over each of 24 equal parts of it."""
        changes, self._changes = np.array(self._changes), []
        if not len(changes) or changes[-1, 0] == changes[0, 0]:
            return {}
        times = changes[:, 0] - changes[0, 0]
        edges = np.linspace(0, times[-1], _POINTS + 1)
        figures: Record = {"activity": {"t": edges[1:].round(2).tolist()}}
        for what, counts in zip(self.now, changes[:-1, 1:].T, strict=True):
            area = np.concatenate([[0], np.cumsum(counts * np.diff(times))])
            figures["activity"][what] = (np.diff(np.interp(edges, times, area)) / edges[1]).round(1).tolist()
            figures[f"mean_{what}"] = float(area[-1] / times[-1])
        return figures

    async def _count(self, what: str, work: Awaitable[T]) -> T:
        self._change(what, +1)
        try:
            return await work
        finally:
            self._change(what, -1)

    def _change(self, what: str, by: int) -> None:
        self.now[what] += by
        self._changes.append((perf_counter(), self.now["generating"], self.now["waiting"]))
