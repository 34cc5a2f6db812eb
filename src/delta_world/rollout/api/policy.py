"""A model behind an API as a policy. Its rollouts have messages and no tokens."""

import hashlib
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from delta_world.core.environment import Call, Environment, Episode, ToolResult
from delta_world.core.errors import UserError
from delta_world.core.json_lines import holding_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.core.settings import Settings
from delta_world.environment import task_digest
from delta_world.rollout.api.anthropic_messages import AnthropicMessages
from delta_world.rollout.api.client import ApiClient, Halted
from delta_world.rollout.api.journal import Journal, Place
from delta_world.rollout.api.openai_apis import OpenAiChat, OpenAiResponses
from delta_world.rollout.api.provider import Answer, Provider
from delta_world.rollout.loop import Attempts, EpisodeRunner, Played, map_concurrently
from delta_world.rollout.messages import StoredCall, assistant_message, opening_messages, tool_message
from delta_world.rollout.parsing import Malformed, read_call, without_thought

_PROVIDERS: dict[str, type[Provider]] = {"anthropic": AnthropicMessages, "openai": OpenAiChat}


@dataclass
class _Turn:
    """A reply, its attempts at calls, and the results of those that were answered."""

    answer: Answer
    attempts: Attempts
    results: list[ToolResult]


class ApiConversation:
    def __init__(self, client: ApiClient, settings: Settings, episode: Episode, seed: int) -> None:
        self._client = client
        self._provider = client.provider
        self._settings = settings
        self._episode = episode
        self._turns: list[_Turn] = []
        self._sent = opening_messages(episode.prompt)
        """The conversation in the provider's own form."""
        identity = [client.provider.name, episode.task, seed, settings.agent.temperature, self._sent, episode.tools]
        identity += filter(None, [task_digest(episode.family)])  # A reply to other tables must not be recalled.
        self._name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    async def act(self) -> Attempts | Ending:
        turns = self._turns
        place = Place(self._episode.task, self._name, len(turns), turns[-1].results if turns else [])
        answer, shown = self._recall(place)
        if turns:
            last = turns[-1]
            last.results = shown
            results = self._provider.results(list(zip(last.answer.calls, shown, strict=True)))
            self._sent += [*last.answer.messages, *results]
        answer = answer or await self._client.ask(place, self._sent, self._episode.tools)
        turns.append(_Turn(answer, [] if answer.cut else [_read(call) for call in answer.calls], []))
        return answer.cut or turns[-1].attempts

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        self._turns[-1].attempts = attempts
        self._turns[-1].results = [] if results[-1].done else list(results)
        return Ending.TURN_LIMIT if len(self._turns) == self._settings.api.max_turns else None

    def record(self, rollout: Rollout) -> None:
        rollout.messages = self._messages(_as_played)
        bills = [asdict(turn.answer.tokens) for turn in self._turns if turn.answer.tokens]
        if len(bills) == len(self._turns):
            rollout.billed_tokens = {kind: sum(bill[kind] for bill in bills) for kind in bills[0]}

    def for_sft(self, ending: Ending) -> list[Message] | None:
        """The episode without thinking or calls that were not run. `None` unless the model itself ended it."""
        is_whole = ending in (Ending.SUBMITTED, Ending.NO_CALL) and not self._turns[-1].answer.cut
        return self._messages(_for_sft) if is_whole else None

    def _messages(self, write: Callable[[_Turn], list[Message]]) -> list[Message]:
        return opening_messages(self._episode.prompt) + [message for turn in self._turns for message in write(turn)]

    def _recall(self, place: Place) -> tuple[Answer | None, list[ToolResult]]:
        """The reply that was paid for already, if any, and the results that the model saw or is to see.

        A replayed call that reads the clock gives another output, and the conversation keeps the first. A reply is
        asked for anew only if a call that failed now succeeds or the reverse, if it was cut off at a lower limit, or if
        the server left its call unparsed.
        """
        paid = self._client.journal.recall(place)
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
        self._client.parses_calls |= bool(answer.calls)
        return answer, paid.shown


class ApiAgent(EpisodeRunner[ApiConversation]):
    def __init__(self, client: ApiClient, environment: Environment, settings: Settings) -> None:
        policy = partial(ApiConversation, client, settings)
        super().__init__(policy, environment, settings.api.concurrency, settings.agent.retries)
        self._client = client

    @property
    def spent(self) -> float | None:
        """Dollars billed for all that is in the journal; `None` without prices."""
        return self._client.journal.spent

    @property
    def unbilled(self) -> float:
        """The most that the requests whose bill never came may have cost besides."""
        return self._client.journal.unbilled

    async def run(
        self, episodes: Sequence[tuple[str, int]], on_done: Callable[[int, Played[ApiConversation]], None] | None = None
    ) -> list[Rollout]:
        """When the cap or the API stops it, the episodes that need no further reply end before that is raised."""

        async def play(index: int) -> Rollout | None:
            with suppress(Halted):
                if self._client.reason is None:
                    played = await self.play(*episodes[index])
                    if on_done:
                        on_done(index, played)
                    return played.rollout
            return None

        rollouts = await map_concurrently(play, range(len(episodes)), self.concurrency)
        if self._client.reason:
            raise self._client.reason
        return [rollout for rollout in rollouts if rollout]


def _read(stored: StoredCall) -> Call | Malformed:
    """A submitted number becomes text, as the tool's schema has it."""
    call = read_call(stored.name, stored.arguments)
    if isinstance(call, Malformed):
        return call
    return replace(call, arguments={name: str(value) for name, value in call.arguments.items()})


def _as_played(turn: _Turn) -> list[Message]:
    """As in a sampled episode, a malformed call stays in the content."""
    unread = [
        json.dumps({"name": stored.name, "arguments": stored.arguments}, ensure_ascii=False)
        for stored, attempt in zip(turn.answer.calls, turn.attempts, strict=False)
        if isinstance(attempt, Malformed)
    ]
    calls = [attempt for attempt in turn.attempts if isinstance(attempt, Call)]
    said = assistant_message("\n".join([turn.answer.text, *unread]).strip(), calls)
    return [said, *(tool_message(result.observation) for result in turn.results)]


def _for_sft(turn: _Turn) -> list[Message]:
    calls = [attempt for attempt in turn.attempts if isinstance(attempt, Call)]
    if turn.attempts and not calls:
        return []
    outputs = [result for attempt, result in zip(turn.attempts, turn.results, strict=False) if attempt in calls]
    said = assistant_message(without_thought(turn.answer.text), calls)
    return [said, *(tool_message(result.observation) for result in outputs)]


def is_api_model(name: str) -> bool:
    provider, colon, _ = name.partition(":")
    return bool(colon) and provider in _PROVIDERS


def check_api_model(name: str, settings: Settings) -> None:
    """Check the name, the key, the SDK, the spending cap and its prices. Nothing is sent."""
    _provider(name, settings)


@asynccontextmanager
async def open_api_agent(
    name: str, environment: Environment, settings: Settings, journal: Path, progress: Progress
) -> AsyncIterator[ApiAgent]:
    """An agent that keeps each paid reply in the file `journal`, and never pays for one that is there already."""
    provider = _provider(name, settings)
    with holding_log(journal):
        replies = Journal(journal, name, settings.api)
        async with provider.connected():
            client = ApiClient(provider, replies, settings.api, progress)
            try:
                yield ApiAgent(client, environment, settings)
            except Halted:
                assert client.reason is not None
                raise client.reason from None
            finally:
                await client.close()
                replies.close()


def _provider(name: str, settings: Settings) -> Provider:
    provider, _, model = name.partition(":")
    if provider not in _PROVIDERS or not model.strip():
        raise UserError(f"{name!r} names no API model. Write anthropic:MODEL or openai:MODEL.")
    api = settings.api
    kind = OpenAiResponses if provider == "openai" and OpenAiResponses.is_reached_by(api) else _PROVIDERS[provider]
    made = kind(model, api, settings.agent.temperature)
    if api.max_dollars is None and made.may_bill:
        free = "" if made.is_own else " If the server costs nothing, set all three to 0."
        raise UserError(
            f"{name} is not called without a spending cap. Set api.max_dollars, with api.input_price and"
            f" api.output_price in dollars for a million tokens.{free}"
        )
    if api.max_dollars is not None and None in (api.input_price, api.output_price):
        raise UserError(
            f"api.max_dollars cannot be enforced without the prices of {name}."
            " Set api.input_price and api.output_price, in dollars for a million tokens."
        )
    return made
