"""A model behind an API as a policy. Its rollouts have messages and no tokens."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from delta_world.core.environment import Call, Environment, Episode, ToolResult
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.core.settings import Settings
from delta_world.rollout.activity import Activity
from delta_world.rollout.api.asking import Asker, Halted
from delta_world.rollout.api.journal import Journal, Place
from delta_world.rollout.api.provider import Answer, Provider, ToolUse
from delta_world.rollout.call_styles import Malformed, read_call
from delta_world.rollout.concurrency import map_concurrently
from delta_world.rollout.loop import Agent, Attempts, Played
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.rollout.parsing import without_thought


@dataclass
class _Turn:
    """A reply, its attempts at calls, and the results of those that were answered."""

    answer: Answer
    attempts: Attempts
    results: list[ToolResult]


class ApiConversation:
    def __init__(
        self, provider: Provider, asker: Asker, journal: Journal, settings: Settings, episode: Episode, seed: int
    ) -> None:
        self._provider = provider
        self._asker = asker
        self._journal = journal
        self._settings = settings
        self._episode = episode
        self._turns: list[_Turn] = []
        self._sent = opening_messages(episode.prompt)
        """The conversation in the provider's own form."""
        identity = [provider.name, episode.task, seed, settings.agent.temperature, self._sent, episode.tools]
        self._name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    async def act(self) -> Attempts | Ending:
        turns = self._turns
        place = Place(self._episode.task, self._name, len(turns), turns[-1].results if turns else [])
        answer, shown = self._recall(place)
        if turns:
            last = turns[-1]
            last.results = shown
            self._sent += [*last.answer.messages, *self._provider.results(last.answer.uses, shown)]
        answer = answer or await self._asker.ask(place, self._sent, self._episode.tools)
        turns.append(_Turn(answer, [] if answer.cut else [_read(use) for use in answer.uses], []))
        return answer.cut or turns[-1].attempts

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        self._turns[-1].attempts = attempts
        self._turns[-1].results = [] if results[-1].done else list(results)
        return Ending.TURN_LIMIT if len(self._turns) == self._settings.api.max_turns else None

    def record(self, rollout: Rollout) -> None:
        rollout.messages = self._messages(_as_played)

    def for_sft(self, ending: Ending) -> list[Message] | None:
        """The episode without thinking or calls that were not run. `None` unless the model itself ended it."""
        is_whole = ending in (Ending.SUBMITTED, Ending.NO_CALL) and not self._turns[-1].answer.cut
        return self._messages(_as_taught) if is_whole else None

    def _messages(self, write: Callable[[_Turn], list[Message]]) -> list[Message]:
        return opening_messages(self._episode.prompt) + [message for turn in self._turns for message in write(turn)]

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


class ApiAgent(Agent[ApiConversation]):
    def __init__(
        self, provider: Provider, asker: Asker, journal: Journal, environment: Environment, settings: Settings
    ) -> None:
        policy = partial(ApiConversation, provider, asker, journal, settings)
        super().__init__(policy, environment, settings.api.concurrency, settings.agent.retries, Activity())
        self._asker = asker
        self._journal = journal

    @property
    def spent(self) -> float | None:
        """Dollars billed for all that is in the journal; `None` without prices."""
        return self._journal.spent

    @property
    def unbilled(self) -> float:
        """The most that the requests whose bill never came may have cost besides."""
        return self._journal.unbilled

    async def run(
        self, episodes: Sequence[tuple[str, int]], on_done: Callable[[int, Played[ApiConversation]], None] | None = None
    ) -> list[Rollout]:
        """When the cap or the API stops it, the episodes that need no further reply end before that is raised."""

        async def play(index: int) -> Rollout | None:
            with suppress(Halted):
                if self._asker.reason is None:
                    played = await self.play(*episodes[index])
                    if on_done:
                        on_done(index, played)
                    return played.rollout
            return None

        rollouts = await map_concurrently(play, range(len(episodes)), self.concurrency)
        if self._asker.reason:
            raise self._asker.reason
        return [rollout for rollout in rollouts if rollout]


def _read(use: ToolUse) -> Call | Malformed:
    """A submitted number becomes text, as the tool's schema has it."""
    call = read_call(use.name, use.arguments)
    if isinstance(call, Malformed):
        return call
    return replace(call, arguments={name: str(value) for name, value in call.arguments.items()})


def _as_played(turn: _Turn) -> list[Message]:
    """As in a sampled episode, a malformed call stays in the content."""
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
