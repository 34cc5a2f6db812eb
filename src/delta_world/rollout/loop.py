"""The episode loop. A sampler, an API model and the scripted solver are each a `Policy` that it runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Generic, Protocol, TypeVar

import numpy as np

from delta_world.core.environment import SQL_TOOLS, Call, Environment, Episode, ToolResult
from delta_world.core.errors import EngineLost, InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Rollout
from delta_world.environment import CATALOG, task_digest
from delta_world.rollout.parsing import Malformed

Item = TypeVar("Item")
Result = TypeVar("Result")
Attempts = Sequence[Call | Malformed]

_ACTIVITY_POINTS = 24


class Conversation(Protocol):
    """A policy's side of one episode."""

    async def act(self) -> Attempts | Ending:
        """The tool calls of the next turn, or the reason why there is no such turn."""

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        """Take in a turn's results, which stop at a `submit`. Gives an ending if the episode cannot go on."""

    def record(self, rollout: Rollout) -> None:
        """Write the messages, and the tokens if there are any, into the episode's rollout."""


C = TypeVar("C", bound=Conversation)
Policy = Callable[[Episode, int], C]
"""Starts a conversation, given an open episode and a seed."""


@dataclass(frozen=True)
class Played(Generic[C]):
    rollout: Rollout
    conversation: C | None
    """`None` if every try was lost to an infrastructure error."""


class Activity:
    """Counts the episodes that are generating and those waiting on tools. Any thread may read `now`."""

    def __init__(self) -> None:
        self.now = {"generating": 0, "waiting": 0}
        self._changes: list[tuple[float, int, int]] = []

    async def generating(self, turn: Awaitable[Result]) -> Result:
        return await self._count("generating", turn)

    async def waiting(self, call: Awaitable[Result]) -> Result:
        return await self._count("waiting", call)

    def take_metrics(self) -> Record:
        """The mean counts since the last call: over the whole time, and over each of 24 equal parts of it."""
        changes, self._changes = np.array(self._changes), []
        if not len(changes) or changes[-1, 0] == changes[0, 0]:
            return {}
        times = changes[:, 0] - changes[0, 0]
        edges = np.linspace(0, times[-1], _ACTIVITY_POINTS + 1)
        metrics: Record = {"activity": {"t": edges[1:].round(2).tolist()}}
        for what, counts in zip(self.now, changes[:-1, 1:].T, strict=True):
            area = np.concatenate([[0], np.cumsum(counts * np.diff(times))])
            metrics["activity"][what] = (np.diff(np.interp(edges, times, area)) / edges[1]).round(1).tolist()
            metrics[f"mean_{what}"] = float(area[-1] / times[-1])
        return metrics

    async def _count(self, what: str, work: Awaitable[Result]) -> Result:
        self._change(what, +1)
        try:
            return await work
        finally:
            self._change(what, -1)

    def _change(self, what: str, by: int) -> None:
        self.now[what] += by
        self._changes.append((perf_counter(), self.now["generating"], self.now["waiting"]))


async def play_episode(
    policy: Policy[C], environment: Environment, task: str, seed: int, activity: Activity
) -> tuple[Rollout, C]:
    """One try at a task. Raises `InfrastructureError`."""
    episode = await activity.waiting(environment.open(task))
    try:
        conversation = policy(episode, seed)
        calls: list[tuple[Call | Malformed, ToolResult]] = []
        ending = await _take_turns(conversation, episode, activity, calls)
        verdict = await activity.waiting(episode.finish())
    finally:
        await episode.close()
    rollout = _without_turns(task, episode.family, episode.kind, ending, verdict.reward, verdict.reason)
    rollout.retries = episode.replays
    rollout.cache_hits, rollout.cache_lookups = episode.cache_hits, episode.cache_lookups
    rollout.without_run_python = episode.tools == SQL_TOOLS
    rollout.damage, rollout.task_digest = verdict.damage, task_digest(episode.family)
    rollout.calls, rollout.malformed_calls = len(calls), sum(isinstance(attempt, Malformed) for attempt, _ in calls)
    rollout.tool_errors = sum(isinstance(attempt, Call) and result.error for attempt, result in calls)
    conversation.record(rollout)
    return rollout, conversation


async def _take_turns(
    conversation: Conversation, episode: Episode, activity: Activity, calls: list[tuple[Call | Malformed, ToolResult]]
) -> Ending:
    """Adds each attempt at a call, with its result, to `calls`."""
    while True:
        attempts = await activity.generating(conversation.act())
        if isinstance(attempts, Ending):
            return attempts
        if not attempts:
            return Ending.NO_CALL
        results = []
        for attempt in attempts:
            if isinstance(attempt, Malformed):
                results.append(ToolResult(attempt.reply, error=True))
                continue
            results.append(await activity.waiting(episode.call(attempt)))
            if results[-1].done:
                break
        calls += zip(attempts, results, strict=False)
        ending = conversation.observe(attempts[: len(results)], results)
        if results[-1].done:
            return Ending.SUBMITTED
        if ending:
            return ending


@dataclass
class EpisodeRunner(Generic[C]):
    """A policy in an environment. Its episodes run concurrently, so none waits for another's tools."""

    policy: Policy[C]
    environment: Environment
    concurrency: int
    retries: int
    activity: Activity = field(default_factory=Activity)

    async def play(self, task: str, seed: int) -> Played[C]:
        """An episode that meets an infrastructure error is tried again. If every try does, it has no reward."""
        for retries in range(self.retries + 1):
            try:
                rollout, conversation = await play_episode(self.policy, self.environment, task, seed, self.activity)
            except EngineLost:
                raise
            except InfrastructureError as error:
                reason = str(error)
            else:
                rollout.retries += retries
                return Played(rollout, conversation)
        family, kind = task.split("/")[1], CATALOG.kind_of(task)
        lost = _without_turns(task, family, kind, Ending.ENVIRONMENT_ERROR, None, reason)
        lost.retries = retries
        return Played(lost, None)

    async def run(
        self, episodes: Sequence[tuple[str, int]], on_done: Callable[[int, Played[C]], None] | None = None
    ) -> list[Rollout]:
        """Play each (task id, seed). Results are in order; `on_done` gets each one's index as soon as it ends."""

        async def play(index: int) -> Rollout:
            played = await self.play(*episodes[index])
            if on_done:
                on_done(index, played)
            return played.rollout

        return await map_concurrently(play, range(len(episodes)), self.concurrency)


async def play_groups(
    agent: EpisodeRunner[C], groups: Sequence[Sequence[tuple[str, int]]], progress: Progress, label: str
) -> list[list[Rollout]]:
    """Run groups of episodes, each a task id and a seed, all at once."""
    episodes = [episode for group in groups for episode in group]
    with progress.bar(label, len(episodes)) as advance:
        rollouts = iter(await agent.run(episodes, on_done=lambda *_: advance()))
    return [list(islice(rollouts, len(group))) for group in groups]


def _without_turns(task: str, family: str, kind: str, ending: Ending, reward: float | None, reason: str) -> Rollout:
    return Rollout(task, family, kind, [], [], [], [], ending, reward, reason)


async def map_concurrently(
    work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], limit: int
) -> list[Result]:
    """Results in order, at most `limit` at once. A failure cancels the rest, waits for them, and is raised as it is."""
    slots = asyncio.Semaphore(limit)

    async def in_turn(item: Item) -> Result:
        async with slots:
            return await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(item)) for item in items]
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
    return [task.result() for task in tasks]
