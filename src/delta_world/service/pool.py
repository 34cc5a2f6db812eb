"""A client's view of a pool of services: which one takes a task, and whether one is still there."""

import asyncio
import hashlib
import json
import logging
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from delta_world.core.background import BackgroundTasks
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.protocol import TOKEN_VARIABLE

Members = Callable[[], Awaitable[Sequence[str]]]
"""Gives the addresses of the services that make up the pool now."""

_LOOK_UP_EVERY_S = 5
_PROBE_EVERY_S = 2

_log = logging.getLogger(__name__)


class MemberFailed(Exception):
    """A service is gone, hung, broken or full. The episode can go on elsewhere, or there later."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def members_at(urls: str) -> Members:
    """The services at these comma-separated URLs. A name with several addresses stands for a service at each."""
    parsed = [_parse(url.strip()) for url in urls.split(",")]

    async def members() -> list[str]:
        return [member for url in parsed for member in await _expand(url)]

    return members


class Pool:
    def __init__(self, members: Members, http: aiohttp.ClientSession, hung_after_s: float) -> None:
        self.name = secrets.token_hex(16)
        """Of this client, for the episodes that it opens."""
        self._look_up = members
        self._http = http
        self._hung_after_s = hung_after_s
        self._members: Sequence[str] = ()
        self._looked_up = -float("inf")
        self._failed: set[str] = set()
        self._held: set[str] = set()
        self.chores = BackgroundTasks()
        """Work whose failure does not matter."""

    async def await_any(self, patience_s: float) -> None:
        """Wait until some member answers at all."""
        deadline, told = time.monotonic() + patience_s, False
        while True:
            members = await self._look_up()
            for member in members:
                if await self._probe(member) is not None:
                    return
            nobody = f"No episode service answers at {', '.join(members) or 'any address'}"
            if time.monotonic() > deadline:
                raise InfrastructureError(f"{nobody}.")
            if not told:
                _log.warning("%s. Waiting for up to %g seconds.", nobody, patience_s)
                told = True
            await asyncio.sleep(_PROBE_EVERY_S)

    async def member_for(self, task: str) -> str:
        """Rendezvous hashing: a task's rollouts meet on one member, and few tasks move when the pool changes."""
        if not self._members or time.monotonic() - self._looked_up > _LOOK_UP_EVERY_S:
            self._members, self._looked_up = await self._look_up(), time.monotonic()
        if not self._members:
            raise MemberFailed("the pool has no members")
        return max(
            self._members, key=lambda m: (m not in self._failed, hashlib.sha256(f"{m} {task}".encode()).digest())
        )

    async def request(self, member: str, method: str, path: str, body: Any = None) -> dict[str, Any]:
        """Wait for an answer for as long as the member shows signs of life, since a busy one is not a broken one."""
        sending = asyncio.create_task(self._send(member, method, path, body))
        try:
            while not (await asyncio.wait([sending], timeout=self._hung_after_s / 4))[0]:
                if await self._probe(member) is None and not sending.done():
                    raise MemberFailed(f"{member} hangs")
            return sending.result()
        except MemberFailed as failure:
            if failure.status not in (404, 429) and member not in self._failed:
                self._failed.add(member)
                self.chores.start(self._await_recovery(member))
            raise
        finally:
            sending.cancel()

    def hold(self, member: str) -> None:
        """Keep a connection to a member, which frees this client's episodes when that closes."""
        if member not in self._held:
            self._held.add(member)
            self.chores.start(self._hold(member))

    async def _send(self, member: str, method: str, path: str, body: Any) -> dict[str, Any]:
        try:
            async with self._http.request(method, member + path, json=body) as response:
                status, text = response.status, await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            raise MemberFailed(f"{member} cannot be reached: {error}") from None
        answer = _json_object(text)
        if status == 401:
            raise UserError(f"The service at {member} needs its token. Put it in {TOKEN_VARIABLE}.")
        if answer is None and status < 500:
            raise UserError(f"What answers at {member} is not a Delta World service.")
        message = (answer or {}).get("message", f"status {status}")
        if status in (404, 429) or status >= 500 or answer is None:
            raise MemberFailed(f"{member}: {message}", status)
        if status >= 400:
            raise UserError(message)
        return answer

    async def _hold(self, member: str) -> None:
        """Connect again after a connection that worked, since a proxy may have cut it."""
        worked = True
        while worked:
            worked = False
            with suppress(aiohttp.ClientError, OSError):
                async with self._http.get(f"{member}/clients/{self.name}") as response:
                    worked = response.status == 200
                    async for _ in response.content.iter_any():
                        pass
            await asyncio.sleep(0.2)
        self._held.discard(member)

    async def _probe(self, member: str) -> int | None:
        """The status of a member's health check, or `None` if it gives none in time."""
        timeout = aiohttp.ClientTimeout(total=self._hung_after_s)
        try:
            async with self._http.get(f"{member}/healthz", timeout=timeout) as response:
                return response.status
        except (aiohttp.ClientError, OSError):
            return None

    async def _await_recovery(self, member: str) -> None:
        while member in self._members and await self._probe(member) != 200:
            await asyncio.sleep(_PROBE_EVERY_S)
        self._failed.discard(member)


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _parse(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.rstrip("/"))
        if url.scheme in ("http", "https") and url.host:
            return url
    raise UserError(f"{text!r} is not a service's address, which looks like http://127.0.0.1:8080.")


async def _expand(url: URL) -> list[str]:
    hosts: set[str] = set()
    if url.scheme == "http":
        with suppress(OSError):
            found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port, family=socket.AF_INET)
            hosts = {str(address[0]) for *_, address in found}
    return [str(url.with_host(host)) for host in hosts] or [str(url)]
