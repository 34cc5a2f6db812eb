"""Verified episodes from the train split, kept in a file so that none is played twice."""

from collections.abc import Callable, Collection, Sequence
from itertools import count, islice
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record, append_to_log
from delta_world.core.logs import holding_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Message
from delta_world.core.settings import Settings
from delta_world.core.settings.warm_start import SOLVER
from delta_world.core.tools import SQL_TOOLS
from delta_world.environment import CATALOG
from delta_world.rollout.concurrency import map_concurrently
from delta_world.rollout.episode_files import episode_record, read_episodes
from delta_world.rollout.solver_policy import Demonstration, demonstrate

OnAttempt = Callable[[Record], None]
"""Hears of each episode as it ends: its `task`, `kind`, `reward`, `reason`, and whether it was `kept`."""


def train_tasks(family: str, kinds: Collection[str], number: int) -> list[str]:
    """A family's first train tasks among these kinds; none if it has no such kind."""
    if not set(kinds) & set(CATALOG.FAMILIES[family].kinds):
        return []
    ids = (f"train/{family}/{index}" for index in count())
    return list(islice((task for task in ids if CATALOG.kind_of(task) in kinds), number))


def taught_kinds(settings: Settings) -> dict[str, set[str]]:
    """The kinds that S0 is shown, by family. A family with none is left out."""
    left_out = set(settings.warm_start.left_out_kinds)
    kinds = {
        family: set(CATALOG.FAMILIES[family].kinds) - left_out for family in settings.train.families or CATALOG.FAMILIES
    }
    if not any(kinds.values()):
        raise UserError("warm_start.left_out_kinds leaves no kind to learn from")
    return {family: shown for family, shown in kinds.items() if shown}


def solver_tasks(settings: Settings) -> list[str]:
    """The tasks to learn from, when the teacher fails none."""
    number = settings.warm_start.per_family
    return [task for family, kinds in taught_kinds(settings).items() for task in train_tasks(family, kinds, number)]


def read_training_episodes(path: Path) -> list[Record]:
    """A file's episodes, which must all be of the train split."""
    episodes = read_episodes(path)
    for episode in episodes:
        if not episode["task"].startswith("train/"):
            raise UserError(f"{path} holds {episode['task']}, which is held out. S0 learns from the train split only.")
    return episodes


def by_family(episodes: Sequence[Record], settings: Settings) -> dict[str, list[Record]]:
    """The episodes of the families and kinds that S0 is shown, in the order of their tasks."""
    ordered = sorted(episodes, key=lambda episode: int(episode["task"].rpartition("/")[2]))
    return {
        family: [episode for episode in ordered if episode["family"] == family and episode["kind"] in kinds]
        for family, kinds in taught_kinds(settings).items()
    }


async def collect(
    tasks: Sequence[str], environment: Environment, path: Path, settings: Settings, progress: Progress
) -> dict[str, list[Message]]:
    """Each task's messages. Those that the episode file at `path` lacks are played by the solver, and added to it."""
    with holding_log(path):
        await play_solver(tasks, environment, path, settings, progress)
        episodes = {episode["task"]: episode["messages"] for episode in read_episodes(path)}
    return {task: episodes[task] for task in tasks}


async def play_solver(
    tasks: Sequence[str],
    environment: Environment,
    path: Path,
    settings: Settings,
    progress: Progress,
    on_attempt: OnAttempt | None = None,
) -> None:
    """Add the tasks that it lacks to an episode file that the caller holds."""
    had = {episode["task"] for episode in read_episodes(path)}
    missing = [task for task in tasks if task not in had]
    progress.line(f"solver: {len(tasks)} teacher episodes, {len(missing)} of them still to play")

    with progress.bar("teacher episodes", len(missing)) as advance:

        async def play(task: str) -> None:
            shown = await verified(environment, task, settings.agent.retries)
            record = episode_record(task, SOLVER, shown.messages, without_run_python=shown.tools == SQL_TOOLS)
            append_to_log(path, record)
            if on_attempt:
                on_attempt({"task": task, "kind": shown.kind, **vars(shown.verdict), "kept": True})
            advance()

        await map_concurrently(play, missing, settings.warm_start.concurrency)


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
