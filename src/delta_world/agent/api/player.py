"""An API model plays episodes, with the agent loop's prompt, tools and endings."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from delta_world.agent.api.asking import Asker, Halted
from delta_world.agent.api.journal import Journal, Place
from delta_world.agent.api.provider import Answer, Provider, ToolUse
from delta_world.agent.concurrency import map_concurrently
from delta_world.agent.messages import assistant_message, opening_messages, tool_message
from delta_world.agent.outcomes import judged, lost
from delta_world.agent.parsing import Malformed, read_call, without_thought
from delta_world.core.environment import Call, Environment, Episode, ToolResult
from delta_world.core.errors import InfrastructureError
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.core.settings import Settings


@dataclass(frozen=True)
class Played:
    """An episode as it went, and as a student should see it."""

    rollout: Rollout
    lesson: list[Message] | None
    """Without thinking, and without the calls that were not run. `None` unless the model itself ended the episode."""


@dataclass
class _Turn:
    """A reply, its attempts at calls, and the results of those that were answered."""

    answer: Answer
    attempts: list[Call | Malformed]
    results: list[ToolResult]


class ApiAgent:
    """Its rollouts have messages and no tokens."""

    def __init__(
        self, provider: Provider, asker: Asker, journal: Journal, environment: Environment, settings: Settings
    ) -> None:
        self._provider = provider
        self._asker = asker
        self._journal = journal
        self._environment = environment
        self._settings = settings

    @property
    def spent(self) -> float | None:
        """Dollars billed for all that is in the journal; `None` without prices."""
        return self._journal.spent

    @property
    def unbilled(self) -> float:
        """The most that the requests whose bill never came may have cost besides."""
        return self._journal.unbilled

    async def run(
        self, episodes: Sequence[tuple[str, int]], on_done: Callable[[Rollout], None] | None = None
    ) -> list[Rollout]:
        """Play each (task id, seed). Results are in order; `on_done` hears of each as it ends."""
        played = await self.play(episodes, lambda ended: on_done(ended.rollout) if on_done else None)
        return [ended.rollout for ended in played]

    async def play(self, episodes: Sequence[tuple[str, int]], on_done: Callable[[Played], None]) -> list[Played]:
        """When the cap or the API stops it, the episodes that need no further reply end before that is raised."""

        async def play(episode: tuple[str, int]) -> Played | None:
            with suppress(Halted):
                if self._asker.reason is None:
                    played = await self._play(*episode)
                    on_done(played)
                    return played
            return None

        results = await map_concurrently(play, episodes, self._settings.api.concurrency)
        if self._asker.reason:
            raise self._asker.reason
        return [played for played in results if played]

    async def _play(self, task: str, seed: int) -> Played:
        for retries in range(self._settings.agent.retries + 1):
            try:
                return await self._attempt(task, seed, retries)
            except InfrastructureError as error:
                reason = str(error)
        return Played(lost(task, reason, retries), None)

    async def _attempt(self, task: str, seed: int, retries: int) -> Played:
        episode = await self._environment.open(task)
        turns: list[_Turn] = []
        try:
            ending = await self._converse(episode, seed, turns)
            verdict = await episode.finish()
        finally:
            await episode.close()
        opening = opening_messages(episode.prompt)
        messages = opening + [message for turn in turns for message in _as_played(turn)]
        rollout = judged(task, episode, messages, ending, verdict, retries)
        whole = ending in (Ending.SUBMITTED, Ending.NO_CALL) and not turns[-1].answer.cut
        return Played(rollout, opening + [message for turn in turns for message in _as_taught(turn)] if whole else None)

    async def _converse(self, episode: Episode, seed: int, turns: list[_Turn]) -> Ending:
        provider, messages = self._provider, opening_messages(episode.prompt)
        identity = [provider.name, episode.task, seed, self._settings.agent.temperature, messages, episode.tools]
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        for number in range(self._settings.api.max_turns):
            place = Place(episode.task, name, number, turns[-1].results if turns else [])
            answer, shown = self._recall(place)
            if turns:
                last = turns[-1]
                last.results = shown
                messages += [*last.answer.messages, *provider.results(last.answer.uses, shown)]
            answer = answer or await self._asker.ask(place, messages, episode.tools)
            turn = _Turn(answer, [] if answer.cut else [_read(use) for use in answer.uses], [])
            turns.append(turn)
            if not turn.attempts:
                return answer.cut or Ending.NO_CALL
            results = []
            for attempt in turn.attempts:
                if isinstance(attempt, Malformed):
                    results.append(ToolResult(attempt.reply, error=True))
                    continue
                results.append(await episode.call(attempt))
                if results[-1].done:
                    del turn.attempts[len(results) :]
                    return Ending.SUBMITTED
            turn.results = results
        return Ending.TURN_LIMIT

    def _recall(self, place: Place) -> tuple[Answer | None, list[ToolResult]]:
        """The reply that was paid for already, if any, and the results that the model saw or is to see.

        A replayed call that reads the clock gives another output, and the conversation keeps the first. A reply is
        asked for anew only if a call that failed now succeeds or the reverse, if it was cut off at a lower limit, or if
        the server left its call unparsed.
        """
        paid = self._journal.recall(place)
        if paid is None or [result.error for result in paid.shown] != [result.error for result in place.shown]:
            return None, place.shown
        try:
            answer = self._provider.read(paid.body)
        except LookupError:  # It came from another API, under the same model's name.
            return None, place.shown
        if answer.has_call_as_text and not self._provider.is_own:
            return None, place.shown
        if answer.cut == Ending.LENGTH and paid.max_tokens < self._settings.api.max_tokens:
            return None, place.shown
        self._asker.note(answer)
        return answer, paid.shown


def _read(use: ToolUse) -> Call | Malformed:
    """A submitted number becomes text, as the tool's schema has it."""
    call = read_call(use.name, use.arguments)
    if isinstance(call, Malformed):
        return call
    return replace(call, arguments={name: str(value) for name, value in call.arguments.items()})


def _as_played(turn: _Turn) -> list[Message]:
    """As in the agent loop, a malformed call stays in the content."""
    unread = [
        json.dumps({"name": use.name, "arguments": use.arguments}, ensure_ascii=False)
        for use, attempt in zip(turn.answer.uses, turn.attempts, strict=False)
        if isinstance(attempt, Malformed)
    ]
    calls = [attempt for attempt in turn.attempts if isinstance(attempt, Call)]
    said = assistant_message("\n".join([turn.answer.text, *unread]).strip(), calls)
    return [said, *(tool_message(result.observation) for result in turn.results)]


def _as_taught(turn: _Turn) -> list[Message]:
    calls = [attempt for attempt in turn.attempts if isinstance(attempt, Call)]
    if turn.attempts and not calls:
        return []
    outputs = [result for attempt, result in zip(turn.attempts, turn.results, strict=False) if attempt in calls]
    said = assistant_message(without_thought(turn.answer.text), calls)
    return [said, *(tool_message(result.observation) for result in outputs)]
