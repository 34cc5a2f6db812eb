"""A service's open episodes: how many there may be, one request at a time for each, and their end."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from delta_world.core.environment import ToolResult
from delta_world.core.errors import InfrastructureError
from delta_world.service.episode import LiveEpisode
from delta_world.service.simulator import Simulator
from delta_world.tasks import Task

_GRACE_S = 5
"""How long episodes outlast their client's connection, so that it can connect again."""


class NoSuchEpisode(Exception):
    pass


@dataclass
class OpenEpisode:
    live: LiveEpisode
    client: str | None = None
    results: list[ToolResult] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_used: float = field(default_factory=time.monotonic)
    client_seen: float = field(default_factory=time.monotonic)


class Episodes:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.draining = False
        self._open: dict[str, OpenEpisode] = {}
        self._clients: list[str] = []
        simulator.metrics.open_episodes.set_function(lambda: len(self._open))
        simulator.metrics.max_episodes.set(simulator.settings.max_episodes)
        simulator.metrics.ready.set_function(lambda: simulator.healthy and not self.draining)

    @property
    def full(self) -> bool:
        return len(self._open) >= self.simulator.settings.max_episodes

    def open(self, task: Task, client: str | None) -> str:
        episode_id = secrets.token_hex(16)
        self._open[episode_id] = OpenEpisode(self._begin(task), client)
        return episode_id

    def _begin(self, task: Task) -> LiveEpisode:
        return LiveEpisode(self.simulator, task)

    @contextmanager
    def connected(self, client: str) -> Iterator[None]:
        """Episodes that name a client are kept only while it is connected."""
        self._clients.append(client)
        try:
            yield
        finally:
            self._clients.remove(client)

    @asynccontextmanager
    async def using(self, episode_id: str) -> AsyncIterator[OpenEpisode]:
        """Hold an episode for one request. A failure of ours frees it, since its state is then unknown."""
        if (episode := self._open.get(episode_id)) is None:
            raise NoSuchEpisode(episode_id)
        async with episode.lock:
            if episode_id not in self._open:
                raise NoSuchEpisode(episode_id)
            try:
                yield episode
            except Exception:
                await self.free(episode_id, "failed")
                raise
            finally:
                episode.last_used = time.monotonic()

    async def free(self, episode_id: str, end: str) -> None:
        if episode := self._open.pop(episode_id, None):
            self.simulator.metrics.episodes.labels(end).inc()
            with suppress(InfrastructureError):
                await episode.live.close()

    async def expire(self) -> None:
        """Free the episodes that are idle, and those whose client is gone."""
        idle_s = self.simulator.settings.episode_idle_s
        while True:
            await asyncio.sleep(min(idle_s / 4, 0.5))
            for episode_id, episode in list(self._open.items()):
                now = time.monotonic()
                if episode.client is None or episode.client in self._clients:
                    episode.client_seen = now
                abandoned = now - max(episode.client_seen, episode.last_used) > _GRACE_S
                if not episode.lock.locked() and (abandoned or now - episode.last_used > idle_s):
                    await self.free(episode_id, "expired")

    async def drain(self) -> None:
        self.draining = True
        deadline = time.monotonic() + self.simulator.settings.drain_s
        while self._open and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
