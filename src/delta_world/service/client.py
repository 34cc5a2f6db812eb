"""Episodes on a pool of services. When a member fails, its episodes are replayed and the policy sees nothing."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import fields
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp

from delta_world.cluster.endpoints import SCHEME, Endpoints
from delta_world.core.environment import SYSTEM_PROMPT, Call, ToolResult, Verdict, tool_names
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.launcher import own_service
from delta_world.service.pool import MemberFailed, Members, Pool, members_at
from delta_world.service.protocol import MAX_BODY_BYTES, TaskInfo, token_from_environment
from delta_world.tasks.catalog import adopt_family, own_families

_MAX_REPLAYS = 3
_CLOSE_TIMEOUT_S = 5

T = TypeVar("T")

_log = logging.getLogger(__name__)


@asynccontextmanager
async def connect(
    settings: WorkspaceSettings,
    members: Members | None = None,
    *,
    token: str | None = None,
    tasksets: Sequence[str] = (),
) -> AsyncIterator["PoolEnvironment"]:
    """Use `members`, or the services at `settings.url`, or else a new one that also has `tasksets`."""
    async with AsyncExitStack() as stack:
        url, token = settings.url, token or token_from_environment()
        if members is None and url is None:
            service = await stack.enter_async_context(own_service(settings, tasksets))
            members, token = service.members, service.token
        if members is None:
            members = Endpoints(str(url)) if str(url).startswith(SCHEME) else members_at(str(url))
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )
        await stack.enter_async_context(http)
        pool = Pool(members, http, hung_after_s=settings.patience_s / 6)
        stack.push_async_callback(pool.chores.cancel)
        await pool.await_any(settings.patience_s)
        await _agree_on_own_families(pool)
        yield PoolEnvironment(pool, settings.patience_s)


async def _agree_on_own_families(pool: Pool) -> None:
    """A service must have the user's task sets as they are here. It has run their queries, which takes Java."""
    for name in own_families():
        try:
            adopt_family(name, await pool.request(await pool.member_for(name), "GET", f"/families/{name}"))
        except MemberFailed as failure:
            raise InfrastructureError(f"The workspace could not describe the family {name}: {failure}") from None


class PoolEnvironment:
    def __init__(self, pool: Pool, patience_s: float) -> None:
        self._pool = pool
        self._patience_s = patience_s
        self._warned = False

    async def tasks(self, **query: Any) -> list[TaskInfo]:
        path, deadline = f"/tasks?{urlencode(query, doseq=True)}", time.monotonic() + self._patience_s
        while True:
            try:
                answer = await self._pool.request(await self._pool.member_for(path), "GET", path)
                return [TaskInfo(*(task[field.name] for field in fields(TaskInfo))) for task in answer["tasks"]]
            except MemberFailed as failure:
                if failure.status in (404, 500) or time.monotonic() > deadline:
                    raise InfrastructureError(f"The workspace could not list its tasks: {failure}") from None
            await asyncio.sleep(1)

    async def open(self, task: str) -> "RemoteEpisode":
        episode = RemoteEpisode(self._pool, task, self._patience_s)
        await episode.start()
        if "run_python" not in tool_names(episode.tools) and not self._warned:
            self._warned = True
            _log.warning("The service that has %s cannot confine Python, so its episodes have no run_python.", task)
        return episode


class RemoteEpisode:
    family: str
    kind: str
    system_prompt: str
    prompt: str
    tools: list[dict[str, Any]]

    def __init__(self, pool: Pool, task: str, patience_s: float) -> None:
        self.task = task
        self.replays = self.cache_hits = self.cache_lookups = 0
        self._pool = pool
        self._patience_s = patience_s
        self._history: list[tuple[Call, ToolResult]] = []
        self._place: tuple[str, str] | None = None
        """The member that holds the episode, and its path there."""

    async def start(self) -> None:
        await self._placed(lambda: asyncio.sleep(0))

    async def call(self, call: Call) -> ToolResult:
        if len(json.dumps([call.tool, call.arguments])) > MAX_BODY_BYTES - 100:
            return ToolResult(f"Error: A call may be at most {MAX_BODY_BYTES} bytes long.", error=True)
        result = await self._placed(lambda: self._send(call))
        self._history.append((call, result))
        return result

    async def finish(self) -> Verdict:
        answer = await self._placed(lambda: self._request("POST", "/finish"))
        self._place = None
        self.cache_hits, self.cache_lookups = answer.get("cache_hits", 0), answer.get("cache_lookups", 0)
        return Verdict(answer["reward"], answer["reason"], answer.get("damage"))

    async def close(self) -> None:
        if self._place is not None:
            with suppress(MemberFailed, UserError, TimeoutError):
                await asyncio.wait_for(self._request("DELETE", ""), _CLOSE_TIMEOUT_S)
            self._place = None

    async def _placed(self, action: Callable[[], Awaitable[T]]) -> T:
        """Act on the episode. After a failure that is a new copy of it, so no call runs twice in one."""
        last_replay, pause, deadline = self.replays + _MAX_REPLAYS, 0.05, None
        while True:
            try:
                if self._place is None:
                    await self._open_and_replay()
                return await action()
            except MemberFailed as failure:
                if self._place is not None:
                    self.replays += 1
                    member, path = self._place
                    self._pool.chores.start(self._pool.request(member, "DELETE", path))
                    self._place = None
                deadline = None if failure.status == 429 else deadline or time.monotonic() + self._patience_s
                if self.replays > last_replay or (deadline and time.monotonic() > deadline):
                    raise InfrastructureError(f"The workspace could not run {self.task}: {failure}") from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, 1)

    async def _open_and_replay(self) -> None:
        member = await self._pool.member_for(self.task)
        self._pool.hold(member)
        opened = await self._pool.request(member, "POST", "/episodes", {"task": self.task, "client": self._pool.name})
        self._place = member, f"/episodes/{opened['id']}"
        if self.replays and opened["tools"] != self.tools:
            raise InfrastructureError(f"A service failed, and the one that took over {self.task} has other tools.")
        self.family, self.kind, self.prompt, self.tools = (opened[k] for k in ("family", "kind", "prompt", "tools"))
        self.system_prompt = opened.get("system_prompt", SYSTEM_PROMPT)
        for call, seen in self._history:
            if await self._send(call) != seen:
                raise InfrastructureError(f"A service failed, and {self.task} went otherwise when it was replayed.")

    async def _send(self, call: Call) -> ToolResult:
        answer = await self._request("POST", "/calls", {"tool": call.tool, "arguments": call.arguments})
        return ToolResult(answer["observation"], answer["error"], answer["done"])

    async def _request(self, method: str, suffix: str, body: Any = None) -> dict[str, Any]:
        assert self._place is not None
        member, path = self._place
        return await self._pool.request(member, method, path + suffix, body)
