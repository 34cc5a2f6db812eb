"""Gets an API model's reply. The SDK retries; this keeps each try under the spending cap and in the journal."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from functools import partial
from time import time
from typing import Any, NoReturn

from delta_world.core.background import BackgroundTasks
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Message
from delta_world.core.settings.agent import ApiSettings
from delta_world.rollout.api.journal import Journal, Paid, Place
from delta_world.rollout.api.provider import Answer, Provider, Tokens
from delta_world.rollout.parsing import without_thought

_QUOTA_CODE = re.compile(r"insufficient_quota|billing_|credit_balance|(spend|usage)_limit")
_QUOTA_WORDS = re.compile(r"credit balance is too low|API usage limits|spend limit", re.IGNORECASE)
_CONTEXT = re.compile(r"prompt is too long|context[ _](length|window|size|limit)|maximum model length", re.IGNORECASE)
_FILTERED = re.compile(r"content[ _]filter|content_policy|invalid_prompt")
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")
_SHOWN = 400
_TRIES_OF_A_NEW_ADDRESS = 4
"""A server that has never answered is more likely misspelt than down."""
_LONGEST_SDK_WAIT_S = 60
"""Depending on its version, an SDK ignores a longer `retry-after`, or gives up on the request."""
_HIDDEN_TOKENS = 1000
"""More than the instructions on tool use that an API adds to a prompt."""


class Cause(Enum):
    RATE_LIMIT = auto()
    OUTAGE = auto()
    """An overload, a server's error, a lost connection or a reply that cannot be read."""
    QUOTA = auto()
    KEY = auto()
    CONTEXT = auto()
    FILTERED = auto()
    REQUEST = auto()
    """Sending the same again would not help."""


@dataclass(frozen=True)
class Failure:
    cause: Cause
    text: str
    maybe_billed: bool = False


_TRANSIENT = (Cause.RATE_LIMIT, Cause.OUTAGE)
_UNREACHABLE = Failure(Cause.OUTAGE, "no connection could be made")


class Halted(BaseException):
    """No more requests are sent, and `ApiClient.reason` says why. An SDK would retry an `Exception`."""


@dataclass
class _Request:
    place: Place
    body: Record
    tries: int = 0
    outcome: Answer | Failure | None = None
    """Of the latest try."""
    was_rate_limited: bool = False


class ApiClient:
    def __init__(self, provider: Provider, journal: Journal, settings: ApiSettings, progress: Progress) -> None:
        self.provider = provider
        self.journal = journal
        self.reason: UserError | InfrastructureError | None = None
        self.parses_calls = provider.is_own
        """Whether the server is known to have a tool parser."""
        self._settings = settings
        self._progress = progress
        self._in_flight = BackgroundTasks()
        self._halted = asyncio.Event()
        self._replies = 0
        self._said: set[str] = set()

    async def ask(self, place: Place, messages: Sequence[Message], tools: list[Record]) -> Answer:
        """The next reply, paid for. Raises `Halted`."""
        while True:
            replies, request = self._replies, _Request(place, self.provider.request(messages, tools))
            try:
                await self._send_with_retries(request)
            except self.provider.sdk.APIError as error:
                if request.outcome is None:  # An error of ours that the SDK has wrapped.
                    raise error.__cause__ or error from None
            outcome = request.outcome
            if isinstance(outcome, Answer):
                await self._check_parser(outcome)
                return outcome
            assert outcome is not None
            if outcome.cause == Cause.FILTERED or (outcome.cause == Cause.CONTEXT and place.turn):
                ending = Ending.CONTEXT if outcome.cause == Cause.CONTEXT else Ending.NO_CALL
                return Answer("", [], [], Tokens(), ending)
            if outcome.cause == Cause.REQUEST and (change := self.provider.adapt(request.body, outcome.text)):
                self._say_once(f"{self.provider.name} {change}.")
            # A rate limit that lets other requests through is a queue, and no outage.
            elif not (outcome.cause in _TRANSIENT and request.was_rate_limited and self._replies > replies):
                self._give_up(outcome, request.tries)

    async def close(self) -> None:
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def _send_with_retries(self, request: _Request) -> None:
        """A halt ends the SDK's pause between tries at once, and lets a try that is under way finish."""
        sending = asyncio.ensure_future(self.provider.send(request.body, partial(self._try, request)))
        halted = asyncio.ensure_future(self._halted.wait())
        try:
            await asyncio.wait([sending, halted], return_when=asyncio.FIRST_COMPLETED)
            if not sending.done() and isinstance(request.outcome, Failure):
                raise Halted
            await sending
        finally:
            sending.cancel()
            halted.cancel()

    async def _try(self, request: _Request, send: Callable[[], Awaitable[Any]]) -> Any:
        """One of the SDK's tries. Gives it the HTTP response, by which it decides whether and when to retry."""
        if request.outcome is _UNREACHABLE and not self._replies and request.tries == _TRIES_OF_A_NEW_ADDRESS:
            self._give_up(_UNREACHABLE, request.tries)
        if isinstance(request.outcome, Failure):
            self._say_once(f"{self.provider.name}: {request.outcome.text.partition(':')[0]}; trying again.")
        request.tries, request.outcome = request.tries + 1, None
        worst = await self._wait_for_budget(request.body)
        with self._journaling():
            number = self.journal.note_request(request.place, worst)
        sending = self._in_flight.start(self._send(request, number, send))
        # A reply that is on its way is paid for, so it reaches the journal even if its episode is cancelled.
        response = await asyncio.shield(sending)
        if isinstance(request.outcome, Failure):
            request.was_rate_limited |= request.outcome.cause == Cause.RATE_LIMIT
            await self._steer_retry(response, request.outcome)
        return response

    async def _wait_for_budget(self, body: Record) -> Tokens:
        """Wait until a request fits under the cap at the most that it could be billed for, and give that bill."""
        journal, cap = self.journal, self._settings.max_dollars
        prompt = len(json.dumps(body, ensure_ascii=False).encode()) + _HIDDEN_TOKENS  # No token is under a byte.
        bills = (Tokens(output=self._settings.max_tokens, **{kind: prompt}) for kind in ("input", "cache_write"))
        worst = max(bills, key=lambda tokens: journal.price(tokens) or 0)
        while self.reason is None:
            spent, cost = journal.spent or 0, journal.price(worst) or 0
            if cap is None or spent + journal.unbilled + cost <= cap:
                return worst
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

    async def _send(self, request: _Request, number: int, send: Callable[[], Awaitable[Any]]) -> Any:
        """Set the request's outcome, and put its bill in the journal."""
        try:
            response = await send()
        except Exception as error:
            request.outcome = _connection_failure(error)
            raise
        else:
            if response.is_success:
                request.outcome = self._receive(number, response.content, request.place)
            else:
                request.outcome = status_failure(response, self.provider.without_key)
            return response
        finally:
            self._progress.touch()
            if isinstance(request.outcome, Failure) and not request.outcome.maybe_billed:
                with self._journaling():
                    self.journal.note_rejection(number)

    def _receive(self, number: int, content: bytes, place: Place) -> Answer | Failure:
        try:
            # Half of a surrogate pair is valid JSON, and could be neither sent back nor stored.
            body = json.loads(json.dumps(json.loads(content), ensure_ascii=False).encode(errors="replace"))
            answer = self.provider.read(body)
        except (LookupError, TypeError, AttributeError, ValueError):
            return Failure(Cause.OUTAGE, "its answer was not a model's reply", maybe_billed=True)
        with self._journaling():
            self.journal.note_reply(number, Paid(body, place.shown, self._settings.max_tokens), answer.tokens)
        self.parses_calls |= bool(answer.calls)
        self._replies += 1
        return answer

    async def _steer_retry(self, response: Any, failure: Failure) -> None:
        """An SDK goes by status and headers alone, so it would retry a used-up quota and accept a garbled reply."""
        response.headers["x-should-retry"] = "true" if failure.cause in _TRANSIENT else "false"
        if response.is_success:
            response.status_code = 502
        wait_s = retry_after(response.headers) if failure.cause in _TRANSIENT else 0
        if wait_s and self.reason:
            raise Halted
        if wait_s > self._settings.timeout_s:
            too_long = f"a wait of {wait_s:.0f} s, which is more than api.timeout_s"
            self._halt(InfrastructureError(f"{self.provider.name} asks for {too_long}: {failure.text}."))
        if wait_s > _LONGEST_SDK_WAIT_S:
            await asyncio.sleep(wait_s)
            response.headers["retry-after-ms"] = "1"  # It takes precedence over `retry-after`.

    async def _check_parser(self, answer: Answer) -> None:
        """A call left in the text is the server's failure, unless the server has parsed another."""
        if self.parses_calls or not answer.has_call_as_text:
            return
        if self._in_flight:
            await asyncio.wait(self._in_flight)
        if not self.parses_calls:
            sample = self.provider.without_key(without_thought(answer.text))[-_SHOWN:]
            self._halt(
                UserError(
                    f"{self.provider.name} at {self.provider.url} gives tool calls as text ({sample!r}), so the"
                    " server has no tool parser for this model, or the wrong one. Nothing is scored. Start vLLM with"
                    " --enable-auto-tool-choice and the model's --tool-call-parser."
                )
            )

    def _give_up(self, failure: Failure, tries: int) -> NoReturn:
        name, url = self.provider.name, self.provider.url
        if failure.cause in _TRANSIENT:
            times = "once" if tries == 1 else f"{tries} times"
            self._halt(InfrastructureError(f"{name} at {url} failed {times}: {failure.text}."))
        explanations = {
            Cause.QUOTA: f"The quota for {name} is exhausted ({failure.text}). Add credit or raise the limit to go on.",
            Cause.KEY: f"{name} denies access ({failure.text}). Check the key in {self.provider.key_variable}.",
            Cause.CONTEXT: f"The context of {name} cannot hold a task's prompt and api.max_tokens ({failure.text}).",
        }
        self._halt(UserError(explanations.get(failure.cause, f"{name} at {url} rejects the request ({failure.text}).")))

    @contextmanager
    def _journaling(self) -> Iterator[None]:
        """An SDK would take a full disk for a lost connection, and pay for the reply again."""
        try:
            yield
        except OSError as error:
            self._halt(InfrastructureError(f"The journal of paid replies cannot be written: {error.strerror}."))

    def _halt(self, reason: UserError | InfrastructureError) -> NoReturn:
        self.reason = self.reason or reason
        self._halted.set()
        raise Halted

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.line(text)


def _connection_failure(error: Exception) -> Failure:
    if type(error).__name__ in _NEVER_SENT:
        return _UNREACHABLE
    what = "no reply came in time" if "Timeout" in type(error).__name__ else "the connection was lost"
    return Failure(Cause.OUTAGE, what, maybe_billed=True)


def status_failure(response: Any, without_key: Callable[[str], str]) -> Failure:
    """What an HTTP error means, by each API's documentation."""
    try:
        body = response.json()
    except (ValueError, RecursionError):
        body = response.text
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    codes = [str(code) for code in (details.get("error_code"), fields.get("code"), fields.get("type")) if code]
    status, message = response.status_code, without_key(" ".join(str(fields.get("message") or error or "").split()))
    cause = _cause(status, " ".join(codes), message)
    if cause in _TRANSIENT and response.headers.get("x-should-retry") == "false":
        cause = Cause.REQUEST
    text = " ".join([f"HTTP {status}", *codes[:1]]) + (f": {message[:_SHOWN].rstrip('.')}" if message else "")
    return Failure(cause, without_key(text), maybe_billed=status == 504)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds for which the server asks to be left alone."""
    for name, unit_s in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit_s
    date = parsedate_tz(headers.get("retry-after"))
    return max(mktime_tz(date) - time(), 0) if date else 0


def _cause(status: int, codes: str, message: str) -> Cause:
    if status == 402 or _QUOTA_CODE.search(codes) or (status in (400, 429) and _QUOTA_WORDS.search(message)):
        return Cause.QUOTA
    if status in (401, 403):
        return Cause.KEY
    if status == 429:
        # This one request is more than a whole minute's allowance.
        return Cause.REQUEST if message.startswith("Request too large") else Cause.RATE_LIMIT
    if status in (408, 409) or status >= 500:
        return Cause.OUTAGE
    if status == 413 or _CONTEXT.search(f"{codes} {message}"):
        return Cause.CONTEXT
    return Cause.FILTERED if _FILTERED.search(f"{codes} {message}") else Cause.REQUEST
