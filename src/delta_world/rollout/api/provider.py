"""What differs from one API to another: its SDK, its key, and the shape of its requests and replies."""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address
from typing import Any, ClassVar
from urllib.parse import urlsplit

from delta_world.core.api_keys import api_key
from delta_world.core.environment import ToolResult
from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Message
from delta_world.core.settings.agent import ApiSettings
from delta_world.rollout.messages import StoredCall
from delta_world.rollout.parsing import holds_call

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".svc", ".lan", ".home.arpa")

EachTry = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Wraps one try of a request. It is given a function that sends the try, and gives the HTTP response."""
_each_try: ContextVar[EachTry] = ContextVar("each_try")


@dataclass(frozen=True)
class Tokens:
    """What a request is billed for. No token is in two of the counts."""

    input: int = 0
    output: int = 0
    cached_input: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class Answer:
    """One reply of a model."""

    text: str
    calls: list[StoredCall]
    messages: list[Message]
    """The reply as the next request must repeat it."""
    tokens: Tokens | None
    """`None` if the server did not say."""
    cut: Ending | None = None
    """Set if the reply was cut off or refused. It then ends the episode so, and none of its calls is run."""

    @property
    def has_call_as_text(self) -> bool:
        return not self.calls and not self.cut and holds_call(self.text)


class Provider(ABC):
    """One model of one API. A request is a JSON object, as it goes over the wire."""

    package: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    url_variable: ClassVar[str]
    own_url: ClassVar[str]
    route: ClassVar[str]
    others_need_key: ClassVar[bool]

    def __init__(self, model: str, settings: ApiSettings, temperature: float) -> None:
        self.name = f"{self.package}:{model}"
        self.url = self._url(settings)
        self.is_own = self.is_reached_by(settings)
        self.key_variable = next(filter(api_key, self.key_variables), self.key_variables[0])
        own = self._own_options(settings.max_tokens, settings.reasoning_effort or None)
        options = {"model": model, "temperature": temperature, **own}
        self.options = {name: value for name, value in options.items() if value is not None}
        """What every request holds, less what the model has rejected."""
        self.sdk: Any = None
        self._settings = settings
        self._key = api_key(self.key_variable)
        self._client: Any = None
        if find_spec(self.package) is None:
            raise UserError(f'{self.name} needs the package {self.package}. Install it with: pip install ".[api]"')
        if not self._key and (self.is_own or self.others_need_key):
            local = "" if self.others_need_key else ", or api.base_url for a server that takes none"
            raise UserError(f"{self.name} needs a key. Set the environment variable {self.key_variable}{local}.")
        if not all("!" <= character <= "~" for character in self._key):
            raise UserError(f"{self.key_variable} holds a space or a character that no key has.")

    @classmethod
    def is_reached_by(cls, settings: ApiSettings) -> bool:
        """Whether requests go to the provider itself, at its usual address or at a region's."""
        return f".{_host(cls._url(settings))}".endswith(f".{_host(cls.own_url)}")

    @classmethod
    def _url(cls, settings: ApiSettings) -> str:
        return settings.base_url or os.environ.get(cls.url_variable) or cls.own_url

    @property
    def may_bill(self) -> bool:
        """Whether the server may be a paid API. Those have a public address, use the usual port and take a key."""
        if self.is_own or not self._settings.base_url:
            return True
        return bool(self._key) and urlsplit(self.url).port in (None, 80, 443) and not _is_private(_host(self.url))

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.sdk = importlib.import_module(self.package)

        class HttpClient(self.sdk.DefaultAsyncHttpxClient):  # type: ignore[name-defined]
            async def send(self, request: Any, **options: Any) -> Any:
                return await _each_try.get()(partial(super().send, request, **options | {"stream": False}))

        limits = {"timeout": self._settings.timeout_s, "max_retries": self._settings.retries}
        async with self._make_client(base_url=self.url, http_client=HttpClient(), **limits) as self._client:
            yield

    async def send(self, request: Record, each_try: EachTry) -> None:
        """Send a request with the SDK's retries. Raises the SDK's `APIError` if it gives up."""
        _each_try.set(each_try)
        await self._client.post(self.route, body=request, cast_to=bytes)

    def without_key(self, text: str) -> str:
        """Some servers repeat a key that they reject."""
        return text.replace(self._key, "[key]") if self._key else text

    def adapt(self, request: Record, complaint: str) -> str | None:
        """Stop sending an option of this request that the API complains of, if it can go. Says what changed."""
        for option in ("temperature", "cache_control"):
            if option in request and option in complaint:
                self.options.pop(option, None)
                return f"rejects `{option}`, so it is not sent"
        return None

    @abstractmethod
    def _make_client(self, **options: Any) -> Any: ...

    @abstractmethod
    def _own_options(self, max_tokens: int, effort: str | None) -> Record:
        """Those that are `None` are not sent."""

    @abstractmethod
    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        """The request for the next reply. `messages` start with a system and a user message."""

    @staticmethod
    @abstractmethod
    def read(body: Record) -> Answer:
        """Raises `LookupError`, `TypeError`, `AttributeError` or `ValueError` for a body that is no reply."""

    @abstractmethod
    def results(self, results: Sequence[tuple[StoredCall, ToolResult]]) -> list[Message]:
        """The messages that answer every call of a reply, in order."""


def _host(url: str) -> str:
    """The URL is not repeated in the error, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and parts.username is None
    except ValueError:
        usable = False
    if not usable or not parts.hostname:
        raise UserError("api.base_url must be a URL such as http://localhost:8000/v1, with no user name or password.")
    return parts.hostname.rstrip(".")


def _is_private(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
