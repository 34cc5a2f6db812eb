"""Collects a teacher's verified episodes from the train split in a file, so that none is played twice."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from itertools import chain, count, islice, zip_longest
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record, append_to_log
from delta_world.core.json_lines import holding_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Rollout
from delta_world.core.settings import Settings
from delta_world.core.settings.training import SOLVER
from delta_world.environment import CATALOG, families_of, open_environment
from delta_world.evaluation.text import FEW_FAMILIES
from delta_world.rollout.api import check_api_model, is_api_model, open_api_agent
from delta_world.rollout.api.journal import Journal
from delta_world.rollout.api.policy import ApiConversation
from delta_world.rollout.episode_files import IMPORTED, episode_record, of_present_tasks, read_episodes
from delta_world.rollout.loop import Played, map_concurrently
from delta_world.rollout.solver_policy import verified
from delta_world.training.checks import check_settings

OnAttempt = Callable[[Record], None]
"""Called as each episode ends, with its `task`, `kind`, `reward`, `reason`, and whether it was `kept`."""
_CUT_SHORT = {
    Ending.LENGTH: "A reply was cut off at api.max_tokens.",
    Ending.TURN_LIMIT: "It reached api.max_turns.",
    Ending.CONTEXT: "It ran out of context.",
}


def check_teacher(settings: Settings) -> None:
    """Raise `UserError` for a teacher that is unknown or has no key. Nothing is sent."""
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
        stored = _read_train_episodes(path)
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
                    await _play_api_teacher(had, environment, path, settings, progress, on_attempt)
            stored = _read_train_episodes(path)
    first = [episode for episodes in by_family(stored, settings).values() for episode in episodes[:wanted]]
    return first + [episode for episode in stored if episode["task"] in extra]


def _episodes_of(teacher: str, path: Path, settings: Settings) -> dict[str, list[Record]]:
    had = by_family(_read_train_episodes(path), settings)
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
    dollars = Journal(_journal_of(out), teacher, settings.api).spent if _journal_of(out).exists() else None
    total = sum(counts.values())
    summary = {"file": str(out), "teacher": teacher, "episodes": total, "by_family": counts, "dollars": dollars}
    shares = describe_counts(counts)
    left_out = ", ".join(settings.warm_start.left_out_kinds)
    but = f" warm_start.left_out_kinds leaves out {left_out}." if left_out else ""
    progress.record({"event": "summary", **summary}, f"{out} holds {total} verified episodes: {shares}.{but}")
    return summary


def family_name(family: str) -> str:
    return "imported data" if family == IMPORTED else CATALOG.family_label(family)


def describe_counts(episodes: Mapping[str, int]) -> str:
    if len(episodes) > FEW_FAMILIES and len(set(episodes.values())) == 1:
        return f"{min(episodes.values())} of each of {len(episodes)} families"
    return ", ".join(f"{number} of {family_name(family)}" for family, number in episodes.items())


def train_tasks(family: str, kinds: Collection[str], number: int) -> list[str]:
    """A family's first train tasks among these kinds; none if it has no such kind."""
    if not set(kinds) & set(CATALOG.FAMILIES[family].kinds):
        return []
    ids = (f"train/{family}/{index}" for index in count())
    return list(islice((task for task in ids if CATALOG.kind_of(task) in kinds), number))


def left_out_kinds(settings: Settings) -> set[tuple[str, str]]:
    """Each (family, kind) that `warm_start.left_out_kinds` names."""
    return {kind for name in settings.warm_start.left_out_kinds for kind in CATALOG.kinds_named(name)}


def taught(episodes: Sequence[Record], settings: Settings) -> list[Record]:
    """Those that are not of the left-out kinds."""
    left_out = left_out_kinds(settings)
    return [episode for episode in episodes if (episode["family"], episode["kind"]) not in left_out]


def _taught_kinds(settings: Settings) -> dict[str, set[str]]:
    """The kinds that SFT trains on, by family. A family with none is left out."""
    left_out = left_out_kinds(settings)
    kinds = {
        family: {kind for kind in CATALOG.FAMILIES[family].kinds if (family, kind) not in left_out}
        for family in families_of(settings)
    }
    if not any(kinds.values()):
        raise UserError("warm_start.left_out_kinds leaves no kind to learn from")
    return {family: shown for family, shown in kinds.items() if shown}


def solver_tasks(settings: Settings) -> list[str]:
    """The tasks to learn from, when the teacher fails none."""
    number = settings.warm_start.per_family
    return [task for family, kinds in _taught_kinds(settings).items() for task in train_tasks(family, kinds, number)]


def _read_train_episodes(path: Path) -> list[Record]:
    """A file's episodes, which must all be of the train split. Those of an edited family stay in it, unused."""
    episodes = of_present_tasks(read_episodes(path))
    for episode in episodes:
        if not episode["task"].startswith("train/"):
            raise UserError(f"{path} holds {episode['task']}, which is held out. SFT uses the train split only.")
    return episodes


def by_family(episodes: Sequence[Record], settings: Settings) -> dict[str, list[Record]]:
    """The episodes of the families and kinds that SFT trains on, in the order of their tasks."""
    ordered = sorted(episodes, key=lambda episode: int(episode["task"].rpartition("/")[2]))
    return {
        family: [episode for episode in ordered if episode["family"] == family and episode["kind"] in kinds]
        for family, kinds in _taught_kinds(settings).items()
    }


async def play_solver(
    tasks: Sequence[str],
    environment: Environment,
    path: Path,
    settings: Settings,
    progress: Progress,
    on_attempt: OnAttempt | None = None,
) -> None:
    """Add the tasks that it lacks to an episode file that the caller holds."""
    had = {episode["task"] for episode in of_present_tasks(read_episodes(path))}
    missing = [task for task in tasks if task not in had]
    progress.line(f"solver: {len(tasks)} teacher episodes, {len(missing)} of them still to play")

    with progress.bar("teacher episodes", len(missing)) as advance:

        async def play(task: str) -> None:
            rollout = await verified(environment, task, settings.agent.retries)
            _store(path, SOLVER, rollout, on_attempt)
            advance()

        await map_concurrently(play, missing, settings.warm_start.concurrency)


def _store(path: Path, teacher: str, rollout: Rollout, on_attempt: OnAttempt | None) -> bool:
    """Append the episode if it is whole and passed, and report it either way. Gives whether it was kept."""
    task, kept = rollout.task, rollout.reward == 1 and bool(rollout.messages)
    if kept:
        is_sql, digest = rollout.without_run_python, rollout.task_digest
        record = episode_record(task, teacher, rollout.messages, without_run_python=is_sql, task_digest=digest)
        append_to_log(path, record)
    if on_attempt:
        outcome = {"reward": rollout.reward, "reason": rollout.reason, "kept": kept}
        on_attempt({"task": task, "kind": rollout.kind, **outcome})
    return kept


def _journal_of(episodes_file: Path) -> Path:
    return episodes_file.with_name(f"{episodes_file.name}.journal")


class _Search:
    """An API teacher's search for one family's episodes. It never plays more tasks than it still needs episodes."""

    def __init__(self, family: str, kinds: Collection[str], had: Sequence[Record], settings: Settings) -> None:
        self.wanted = settings.warm_start.per_family
        self.kept = len(had)
        self.failures: list[str] = []
        self._patience = settings.teach.patience
        done = {episode["task"] for episode in had}
        bound = max(self.wanted * settings.teach.tries, self._patience)
        self._untried = [task for task in train_tasks(family, kinds, bound) if task not in done]

    @property
    def lacking(self) -> int:
        return max(self.wanted - self.kept, 0)

    def next_tasks(self) -> list[str]:
        number = self.lacking if self.kept else min(self.lacking, self._patience - len(self.failures))
        tasks, self._untried = self._untried[:number], self._untried[number:]
        return tasks


async def _play_api_teacher(
    had: dict[str, list[Record]],
    environment: Environment,
    path: Path,
    settings: Settings,
    progress: Progress,
    on_attempt: OnAttempt | None = None,
) -> None:
    """Add to a file that the caller holds until each family has enough. A failed task gives way to the next."""
    teacher, cap = settings.warm_start.teacher, settings.api.max_dollars
    searches = {
        family: _Search(family, kinds, had[family], settings) for family, kinds in _taught_kinds(settings).items()
    }
    lacking = sum(search.lacking for search in searches.values())
    limit = "no spending cap (api.max_dollars)" if cap is None else f"a spending cap of ${cap:g}"
    progress.line(f"{teacher}: {lacking} episodes still to collect, with {limit}")

    with progress.bar("teacher episodes", lacking) as advance:

        def take(_: int, played: Played[ApiConversation]) -> None:
            rollout, search = played.rollout, searches[played.rollout.family]
            if played.conversation is None:
                raise InfrastructureError(f"{teacher} could not play {rollout.task}: {rollout.reason}")
            messages = played.conversation.for_sft(rollout.ending) or []
            reason = rollout.reason if messages else _CUT_SHORT.get(rollout.ending, "It refused to go on.")
            if _store(path, teacher, replace(rollout, messages=messages, reason=reason), on_attempt):
                search.kept += 1
                advance()
            else:
                search.failures.append(f"{rollout.task}: {reason}")

        async with open_api_agent(teacher, environment, settings, _journal_of(path), progress) as agent:
            # The families take turns, so that a cap leaves some of each.
            while tasks := [*filter(None, chain(*zip_longest(*(search.next_tasks() for search in searches.values()))))]:
                await agent.run([(task, 0) for task in tasks], take)
            if agent.spent is not None:
                lost = f", and at most ${agent.unbilled:.4f} on requests with no bill" if agent.unbilled else ""
                progress.line(f"{teacher}: ${agent.spent:.4f} spent in all{lost}")

    if short := {family: search for family, search in searches.items() if search.lacking}:
        counts = "; ".join(
            f"{family_name(family)} has {search.kept} of {search.wanted} after {len(search.failures)} failures"
            for family, search in short.items()
        )
        example = next(iter(short.values())).failures[-1].rstrip(".")
        raise UserError(
            f"{teacher} solves too few tasks: {counts} (such as {example})."
            " Take another teacher, ask for fewer episodes, or raise teach.tries and teach.patience."
        )
