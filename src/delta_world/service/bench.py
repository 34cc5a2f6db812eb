"""Time a workload on a new service with an empty cache, once it is warm."""

import asyncio
import math
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from delta_world.core.environment import Environment
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.client import connect
from delta_world.service.launcher import own_service
from delta_world.service.metrics import Phase
from delta_world.service.workloads import Play, groups

AT_ONCE = 4 * (os.cpu_count() or 1)
_WARM_UP = 10
"""The fewest episodes that are played before the clock starts."""


@dataclass(frozen=True)
class Played:
    observations: list[str]
    reward: float


@dataclass(frozen=True)
class Measurement:
    episodes: list[Played]
    seconds: float
    work_s: dict[str, float]
    """The time that workers were busy, by phase. Several work at once, so it adds up to more than `seconds`."""
    hit_rate: float

    @property
    def episodes_per_s(self) -> float:
        return len(self.episodes) / self.seconds


async def measure(settings: WorkspaceSettings, plays: Sequence[Play], advance: Callable[[], None]) -> Measurement:
    families = sorted({play.task.split("/")[1] for play in plays})
    with tempfile.TemporaryDirectory() as folder:
        async with (
            own_service(settings.model_copy(update={"cache_dir": Path(folder)})) as service,
            connect(WorkspaceSettings(url=service.url), token=service.token) as environment,
        ):
            # On a split that no workload uses, so that the cache gains nothing.
            await play_all(environment, groups("test-id", math.ceil(_WARM_UP / len(families)), 1, families))
            before, start = await _counters(service.url), time.perf_counter()
            episodes = await play_all(environment, plays, advance)
            seconds, after = time.perf_counter() - start, await _counters(service.url)
    work_s = {phase: round(after[phase] - before[phase], 1) for phase in get_args(Phase)}
    hits, misses = (after[result] - before[result] for result in ("hit", "miss"))
    return Measurement(episodes, seconds, work_s, hits / max(hits + misses, 1))


async def play_all(
    environment: Environment, plays: Sequence[Play], advance: Callable[[], None] = lambda: None, at_once: int = AT_ONCE
) -> list[Played]:
    """Start the episodes in order, a few at a time."""
    slots = asyncio.Semaphore(at_once)

    async def in_turn(play: Play) -> Played:
        async with slots:
            played = await _play(environment, play)
        advance()
        return played

    return await asyncio.gather(*map(in_turn, plays))


async def _play(environment: Environment, play: Play) -> Played:
    episode, script = await environment.open(play.task), play.script()
    observations = []
    try:
        with suppress(StopIteration):
            call = next(script)
            while True:
                result = await episode.call(call)
                observations.append(result.observation)
                if result.done:
                    break
                call = script.send(result.observation)
        return Played(observations, (await episode.finish()).reward)
    finally:
        await episode.close()


async def _counters(url: str) -> defaultdict[str, float]:
    """Seconds by phase, and lookups by result."""
    async with aiohttp.request("GET", f"{url}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    counts: defaultdict[str, float] = defaultdict(float)
    for sample in (sample for family in families for sample in family.samples if sample.name.endswith("_total")):
        counts[sample.labels.get("phase") or sample.labels.get("result", "")] += sample.value
    return counts
