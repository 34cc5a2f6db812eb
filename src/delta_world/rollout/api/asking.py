"""Gets a model's reply: within the spending cap, through rate limits and outages, and into the journal."""

import asyncio
import json
import random
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Message
from delta_world.core.settings.api import ApiSettings
from delta_world.rollout.api.failures import Cause, Failure, connection_failure, status_failure
from delta_world.rollout.api.journal import Journal, Paid, Place
from delta_world.rollout.api.provider import Answer, Provider, Tokens
from delta_world.rollout.parsing import without_thought

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60
_RETRIES_OF_A_NEW_ADDRESS = 3
"""A server that has never answered is more likely misspelt than down."""
_SHOWN = 200
_HIDDEN_TOKENS = 1000
"""More than the instructions on tool use that an API adds to a prompt."""


class Halted(Exception):
    """No more requests are sent. `Asker.reason` says why."""


class Asker:
    def __init__(self, provider: Provider, journal: Journal, settings: ApiSettings, progress: Progress) -> None:
        self.reason: UserError | InfrastructureError | None = None
        self._provider = provider
        self._journal = journal
        self._settings = settings
        self._progress = progress
        self._in_flight: set[asyncio.Task[Answer | Failure]] = set()
        self._halted = asyncio.Event()
        self._quiet_until = 0.0
        self._replies = 0
        self._parses_calls = provider.is_own
        self._said: set[str] = set()

    async def ask(self, place: Place, messages: Sequence[Message], tools: list[Record]) -> Answer:
        """The next reply, paid for. Raises `Halted`."""
        failures = 0
        while True:
            replies = self._replies
            request, most = await self._next_request(messages, tools)
            attempt = asyncio.create_task(self._attempt(self._journal.note_request(place, most), request, place))
            self._in_flight.add(attempt)
            attempt.add_done_callback(self._in_flight.discard)
            # A reply that is on its way is paid for, so it reaches the journal even if its episode is cancelled.
            outcome = await asyncio.shield(attempt)
            self._progress.touch()
            if isinstance(outcome, Answer):
                self._replies += 1
                await self._check_parser(outcome)
                return outcome
            if outcome.cause == Cause.FILTERED or (outcome.cause == Cause.CONTEXT and place.turn):
                return Answer("", [], [], None, Ending.CONTEXT if outcome.cause == Cause.CONTEXT else Ending.NO_CALL)
            if outcome.cause == Cause.REQUEST and (change := self._provider.adapt(request, outcome.text)):
                self._say_once(change, f"{self._provider.name} {change}.")
                continue
            if outcome.cause not in (Cause.RATE_LIMIT, Cause.OUTAGE, Cause.UNREACHABLE):
                self._halt(UserError(self._explain(outcome)))
            await self._back_off(outcome, failures)
            # A rate limit that lets other requests through is a queue, and no outage.
            if outcome.cause != Cause.RATE_LIMIT or replies == self._replies:
                failures += 1

    def note(self, answer: Answer) -> None:
        """Take note of a reply, new or recalled. One with a call shows that the server has a tool parser."""
        self._parses_calls |= bool(answer.uses)

    async def close(self) -> None:
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def _check_parser(self, answer: Answer) -> None:
        """A call left in the text is the server's failure, unless the server has parsed another."""
        if self._parses_calls or not answer.has_call_as_text:
            return
        if self._in_flight:
            await asyncio.wait(self._in_flight)
        if not self._parses_calls:
            sample = self._provider.without_key(without_thought(answer.text))[-_SHOWN:]
            self._halt(
                UserError(
                    f"{self._provider.name} at {self._provider.url} gives tool calls as text ({sample!r}), so the"
                    " server has no tool parser for this model, or the wrong one. Nothing is scored. Start vLLM with"
                    " --enable-auto-tool-choice and the model's --tool-call-parser."
                )
            )

    async def _next_request(self, messages: Sequence[Message], tools: list[Record]) -> tuple[Record, Tokens]:
        """Wait until a request may go, and give it with the most that it could be billed for."""
        journal, cap = self._journal, self._settings.max_dollars
        while self.reason is None:
            if (quiet_s := self._quiet_until - monotonic()) > 0:
                await self._pause(quiet_s)
                continue
            request = self._provider.request(messages, tools)
            # No token is shorter than a byte.
            prompt = len(json.dumps(request, ensure_ascii=False).encode()) + _HIDDEN_TOKENS
            bills = (Tokens(output=self._settings.max_tokens, **{kind: prompt}) for kind in ("input", "cache_write"))
            most = max(bills, key=lambda tokens: journal.price(tokens) or 0)
            spent, cost = journal.spent or 0, journal.price(most) or 0
            if cap is None or spent + journal.unbilled + cost <= cap:
                return request, most
            if not self._in_flight:
                lost = f", requests with no bill may have cost ${journal.unbilled:.4f}" if journal.unbilled else ""
                self._halt(
                    UserError(
                        f"The spending cap of ${cap:g} is reached: ${spent:.4f} is spent{lost},"
                        f" and the next request could cost ${cost:.4f}. Raise api.max_dollars to go on."
                    )
                )
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        raise Halted

    async def _attempt(self, number: int, request: Record, place: Place) -> Answer | Failure:
        provider = self._provider
        try:
            content = await provider.send(request)
        except provider.sdk.APIStatusError as error:
            body = json.loads(provider.without_key(json.dumps(error.body)))
            failure = status_failure(error.status_code, error.response.headers, body)
        except provider.sdk.APIConnectionError as error:
            failure = connection_failure(error)
        else:
            return self._receive(number, content, place)
        if not failure.maybe_billed:
            self._journal.note_rejection(number)
        return failure

    def _receive(self, number: int, content: bytes, place: Place) -> Answer | Failure:
        try:
            # Half of a surrogate pair is valid JSON, and could be neither sent back nor stored.
            body = json.loads(json.dumps(json.loads(content), ensure_ascii=False).encode(errors="replace"))
            answer = self._provider.read(body)
        except (LookupError, TypeError, AttributeError, ValueError):
            return Failure(Cause.OUTAGE, "its answer was not a model's reply", maybe_billed=True)
        self._journal.note_reply(number, Paid(body, place.shown, self._settings.max_tokens), answer.tokens)
        self.note(answer)
        return answer

    async def _back_off(self, failure: Failure, earlier: int) -> None:
        name, settings = self._provider.name, self._settings
        never_reached = failure.cause == Cause.UNREACHABLE and not self._replies
        if earlier >= settings.retries or (never_reached and earlier >= _RETRIES_OF_A_NEW_ADDRESS):
            tries = f"{earlier + 1} times" if earlier else "once"
            self._halt(InfrastructureError(f"{name} at {self._provider.url} failed {tries}: {failure.text}."))
        if failure.wait_s and failure.wait_s > settings.timeout_s:
            wait = f"a wait of {failure.wait_s:.0f} s, which is more than api.timeout_s"
            self._halt(InfrastructureError(f"{name} asks for {wait}: {failure.text}."))
        growing = min(_FIRST_PAUSE_S * 2 ** min(earlier, 20), _LONGEST_PAUSE_S)
        wait_s = (failure.wait_s or growing) * random.uniform(1, 1.25)
        if failure.cause == Cause.RATE_LIMIT and failure.wait_s:
            self._quiet_until = max(self._quiet_until, monotonic() + failure.wait_s)
        what = failure.text.partition(":")[0]
        self._say_once(f"{what} {earlier}", f"{name}: {what}; trying again in {wait_s:.1f} s.")
        await self._pause(wait_s)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._halted.wait(), seconds)

    def _explain(self, failure: Failure) -> str:
        name = self._provider.name
        return {
            Cause.QUOTA: f"The quota for {name} is exhausted ({failure.text}). Add credit or raise the limit to go on.",
            Cause.KEY: f"{name} denies access ({failure.text}). Check the key in {self._provider.key_variable}.",
            Cause.CONTEXT: f"The context of {name} cannot hold a task's prompt and api.max_tokens ({failure.text}).",
        }.get(failure.cause, f"{name} at {self._provider.url} rejects the request ({failure.text}).")

    def _halt(self, reason: UserError | InfrastructureError) -> NoReturn:
        self.reason = self.reason or reason
        self._halted.set()
        raise Halted

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._progress.line(text)
