"""An API model as the teacher. Where it fails a task it tries the family's next, within a bound."""

from collections.abc import Collection, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record, append_to_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending
from delta_world.core.settings import Settings
from delta_world.rollout.api import open_api_agent
from delta_world.rollout.api.policy import ApiConversation
from delta_world.rollout.episode_files import episode_record
from delta_world.rollout.loop import Played
from delta_world.training.sft.teacher_episodes import OnAttempt, taught_kinds, train_tasks

_CUT_SHORT = {
    Ending.LENGTH: "A reply was cut off at api.max_tokens.",
    Ending.TURN_LIMIT: "It reached api.max_turns.",
    Ending.CONTEXT: "It ran out of context.",
}


def journal_of(episodes_file: Path) -> Path:
    return episodes_file.with_name(f"{episodes_file.name}.journal")


class _Quest:
    """The search for one family's episodes. It never plays more tasks than it still needs episodes."""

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


async def play_api_teacher(
    had: dict[str, list[Record]],
    environment: Environment,
    path: Path,
    settings: Settings,
    progress: Progress,
    on_attempt: OnAttempt | None = None,
) -> None:
    """Add to an episode file that the caller holds, and that `had` these episodes, until each family has enough."""
    teacher, cap = settings.warm_start.teacher, settings.api.max_dollars
    quests = {family: _Quest(family, kinds, had[family], settings) for family, kinds in taught_kinds(settings).items()}
    lacking = sum(quest.lacking for quest in quests.values())
    limit = "no spending cap (api.max_dollars)" if cap is None else f"a spending cap of ${cap:g}"
    progress.line(f"{teacher}: {lacking} episodes still to collect, with {limit}")

    with progress.bar("teacher episodes", lacking) as advance:

        def take(_: int, played: Played[ApiConversation]) -> None:
            rollout, quest = played.rollout, quests[played.rollout.family]
            if played.conversation is None:
                raise InfrastructureError(f"{teacher} could not play {rollout.task}: {rollout.reason}")
            whole = played.conversation.for_sft(rollout.ending)
            lesson = whole if rollout.reward == 1 else None
            reason = rollout.reason if whole else _CUT_SHORT.get(rollout.ending, "It refused to go on.")
            if lesson:
                record = episode_record(rollout.task, teacher, lesson, without_run_python=rollout.without_run_python)
                append_to_log(path, record)
                quest.kept += 1
                advance()
            else:
                quest.failures.append(f"{rollout.task}: {reason}")
            if on_attempt:
                outcome = {"reward": rollout.reward, "reason": reason, "kept": bool(lesson)}
                on_attempt({"task": rollout.task, "kind": rollout.kind, **outcome})

        async with open_api_agent(teacher, environment, settings, journal_of(path), progress) as agent:
            # The families take turns, so that a cap leaves some of each.
            while tasks := [*filter(None, chain(*zip_longest(*(quest.next_tasks() for quest in quests.values()))))]:
                await agent.run([(task, 0) for task in tasks], take)
            if agent.spent is not None:
                lost = f", and at most ${agent.unbilled:.4f} on requests with no bill" if agent.unbilled else ""
                progress.line(f"{teacher}: ${agent.spent:.4f} spent in all{lost}")

    if short := {family: quest for family, quest in quests.items() if quest.lacking}:
        counts = "; ".join(
            f"family {family} has {quest.kept} of {quest.wanted} after {len(quest.failures)} failures"
            for family, quest in short.items()
        )
        example = next(iter(short.values())).failures[-1].rstrip(".")
        raise UserError(
            f"{teacher} solves too few tasks: {counts} (such as {example})."
            " Take another teacher, ask for fewer episodes, or raise teach.tries and teach.patience."
        )
