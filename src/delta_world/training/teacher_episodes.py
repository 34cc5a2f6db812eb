"""Verified solver episodes from the train split, kept in a file so that none is played twice."""

from collections.abc import Collection, Sequence
from itertools import count, islice
from pathlib import Path

from delta_world.agent.concurrency import map_concurrently
from delta_world.agent.teachers import Demonstration, demonstrate
from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import append_to_log, read_log, write_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Message
from delta_world.core.settings import Settings
from delta_world.tasks import FAMILIES, kind_of


def train_tasks(family: str, kinds: Collection[str], number: int) -> list[str]:
    """A family's first train tasks among these kinds; none if it has no such kind."""
    if not set(kinds) & set(FAMILIES[family].kinds):
        return []
    ids = (f"train/{family}/{index}" for index in count())
    return list(islice((task for task in ids if kind_of(task) in kinds), number))


async def collect(
    tasks: Sequence[str], environment: Environment, path: Path, settings: Settings, progress: Progress
) -> dict[str, list[Message]]:
    """Each task's messages. Those that the JSON-lines file at `path` lacks are played, and added to it."""
    records = read_log(path)
    write_log(path, records)  # Drops a last line that a killed run left unfinished.
    episodes = {record["task"]: record["messages"] for record in records}
    missing = [task for task in tasks if task not in episodes]
    progress.line(f"warm start: {len(tasks)} teacher episodes, {len(missing)} of them still to play")

    with progress.bar("teacher episodes", len(missing)) as advance:

        async def play(task: str) -> None:
            shown = await verified(environment, task, settings.agent.retries)
            record = {"task": task, "kind": shown.kind, "messages": shown.messages, "tools": shown.tools}
            append_to_log(path, record)
            episodes[task] = shown.messages
            advance()

        await map_concurrently(play, missing, settings.warm_start.concurrency)
    return {task: episodes[task] for task in tasks}


async def verified(environment: Environment, task: str, retries: int) -> Demonstration:
    """The solver is ours, so an episode that it fails counts as one that our infrastructure broke."""
    for _ in range(retries + 1):
        try:
            shown = await demonstrate(environment, task)
        except InfrastructureError as error:
            reason = str(error)
            continue
        if shown.verdict.reward == 1:
            return shown
        _, last = shown.calls[-1]
        reason = last.observation if last.error else shown.verdict.reason
    raise InfrastructureError(f"the solver could not do {task}: {reason}")
