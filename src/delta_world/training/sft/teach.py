"""Collects a teacher's verified episodes in a file, for the `teach` command and for the warm start."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record
from delta_world.core.logs import holding_log
from delta_world.core.progress import Progress
from delta_world.core.settings import Settings
from delta_world.core.settings.warm_start import SOLVER
from delta_world.environment import open_environment
from delta_world.rollout.api import check_api_model, is_api_model
from delta_world.rollout.api.journal import Journal
from delta_world.training.checks import check_settings
from delta_world.training.sft.api_teacher import journal_of, play_api_teacher
from delta_world.training.sft.teacher_episodes import (
    OnAttempt,
    by_family,
    play_solver,
    read_training_episodes,
    solver_tasks,
)


def check_teacher(settings: Settings) -> None:
    """Refuse a teacher that could not play: an unknown one, or one with no key. Nothing is sent."""
    teacher = settings.warm_start.teacher
    if is_api_model(teacher):
        check_api_model(teacher, settings)
    elif teacher != SOLVER:
        raise UserError(f"There is no teacher {teacher!r}. Name solver, anthropic:MODEL or openai:MODEL.")


async def gather_episodes(
    settings: Settings,
    workspace: AbstractAsyncContextManager[Environment],
    path: Path,
    progress: Progress,
    *,
    extra: Sequence[str] = (),
    on_attempt: OnAttempt | None = None,
) -> list[Record]:
    """The first `warm_start.per_family` episodes of each family, and then the solver's of the `extra` tasks.

    `workspace` is entered, and a key is needed, only if the file at `path` lacks some of them.
    """
    teacher, wanted = settings.warm_start.teacher, settings.warm_start.per_family
    scripted = [*solver_tasks(settings), *extra] if teacher == SOLVER else extra
    if not path.exists():
        check_teacher(settings)
    with holding_log(path):
        stored = read_training_episodes(path)
        had = _episodes_of(teacher, path, settings)
        needs_solver = not set(scripted) <= {episode["task"] for episode in stored}
        needs_api = teacher != SOLVER and any(len(episodes) < wanted for episodes in had.values())
        if needs_api:
            check_teacher(settings)
        if needs_solver or needs_api:
            async with workspace as environment:
                if needs_solver:
                    await play_solver(scripted, environment, path, settings, progress, on_attempt)
                if needs_api:
                    await play_api_teacher(had, environment, path, settings, progress, on_attempt)
            stored = read_training_episodes(path)
    first = [episode for episodes in by_family(stored, settings).values() for episode in episodes[:wanted]]
    return first + [episode for episode in stored if episode["task"] in extra]


def _episodes_of(teacher: str, path: Path, settings: Settings) -> dict[str, list[Record]]:
    had = by_family(read_training_episodes(path), settings)
    if others := {episode["teacher"] for episodes in had.values() for episode in episodes} - {teacher}:
        raise UserError(f"{path} holds episodes of {min(others)}, not of {teacher}. Name another file.")
    return had


async def teach(settings: Settings, out: Path, progress: Progress) -> Record:
    """Start or resume the episode file `out`, and give a summary of it."""
    check_settings(settings)
    teacher = settings.warm_start.teacher
    attempts: list[Record] = []

    def report(attempt: Record) -> None:
        attempts.append(attempt)
        outcome = "kept" if attempt["kept"] else f"not kept. {attempt['reason']}"
        progress.record({"event": "episode", **attempt}, f"{attempt['task']} ({attempt['kind']}): {outcome}")

    try:
        await gather_episodes(settings, open_environment(settings.workspace), out, progress, on_attempt=report)
    except (UserError, InfrastructureError) as error:
        if not attempts:
            raise
        kept = f"All that was collected is kept in {out}, and the same command resumes."
        raise type(error)(f"{str(error).rstrip('.')}. {kept}") from error

    counts = {family: len(episodes) for family, episodes in _episodes_of(teacher, out, settings).items()}
    dollars = Journal(journal_of(out), teacher, settings.api).spent if journal_of(out).exists() else None
    total = sum(counts.values())
    summary = {"file": str(out), "teacher": teacher, "episodes": total, "by_family": counts, "dollars": dollars}
    shares = ", ".join(f"{family} {number}" for family, number in counts.items())
    left_out = ", ".join(settings.warm_start.left_out_kinds)
    but = f" warm_start.left_out_kinds leaves out {left_out}." if left_out else ""
    progress.record({"event": "summary", **summary}, f"{out} holds {total} verified episodes: {shares}.{but}")
    return summary
