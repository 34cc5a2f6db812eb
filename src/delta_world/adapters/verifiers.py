"""A task set for verifiers, and so for prime-rl.

verifiers runs tools in a process of their own, and scores in the rollout's. An episode lives in the rollout's, where
it can be replayed after a failure, and the tools reach it through a relay on loopback.
"""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from typing import Any

import aiohttp
import verifiers.v1 as vf
from aiohttp import web
from mcp import types
from verifiers.v1.harnesses.null import NullHarness

from delta_world.adapters.mcp import mcp_result, mcp_tools
from delta_world.api import AsyncClient, AsyncEpisode, connect, connect_async
from delta_world.core.background import BackgroundTasks
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.protocol import DEFAULT_URL
from delta_world.tasks import solver_of

_INFO = "delta_world"
"""The verdict's key in a trace's `info`."""


class DeltaWorldTaskConfig(vf.TaskConfig):
    url: str = DEFAULT_URL
    """Running `delta-world serve` services, separated by commas."""


class DeltaWorldConfig(vf.TasksetConfig):
    split: str = "dev"
    tasksets: list[str] = []  # noqa: RUF012
    """The default is every task set of the service."""
    families: list[str] = []  # noqa: RUF012
    per_family: int = 40
    task: DeltaWorldTaskConfig = DeltaWorldTaskConfig()


class DeltaWorldData(vf.TaskData):
    id: str
    family: str
    kind: str
    level: int


class DeltaWorldState(vf.State):
    relay: str = ""
    """The URL that takes this rollout's calls."""
    tools: list[dict[str, Any]] = []  # noqa: RUF012
    done: bool = False
    failure: str | None = None
    """Why a call got no result. The rollout then ends as an error."""


class _Relay:
    """A connection to the service, and the episodes on it. It lasts as long as its event loop."""

    def __init__(self, url: str) -> None:
        self.episodes: dict[str, AsyncEpisode] = {}
        self.ready: asyncio.Future[tuple[AsyncClient, int]] = asyncio.Future()
        self.running = asyncio.create_task(self._run(url))
        self._watchers = BackgroundTasks()

    async def open(self, task: str, trace: vf.Trace, runtime: vf.Runtime) -> None:
        client, port = await asyncio.shield(self.ready)
        key, episode = secrets.token_hex(16), await client.open(task)
        self.episodes[key] = episode
        trace.state.relay, trace.state.tools = f"http://127.0.0.1:{port}/{key}", episode.tools
        self._watchers.start(self._free(key, trace, runtime))

    async def _free(self, key: str, trace: vf.Trace, runtime: vf.Runtime) -> None:
        """verifiers calls none of a task's hooks after a rollout fails. A trace `is_completed` before it is scored."""
        while not (trace.errors or trace.timing.finalize.end or runtime.stopped):
            await asyncio.sleep(0.5)
        await self.episodes.pop(key).close()

    async def _run(self, url: str) -> None:
        app = web.Application(client_max_size=0)
        app.router.add_post("/{key}", self._call)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(connect_async(url))
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            except Exception as error:
                self.ready.set_exception(error)
                return
            self.ready.set_result((client, runner.addresses[0][1]))
            await asyncio.Future()

    async def _call(self, request: web.Request) -> web.Response:
        if (episode := self.episodes.get(request.match_info["key"])) is None:
            raise web.HTTPNotFound
        call = await request.json()
        try:
            return web.json_response(asdict(await episode.call(call["tool"], **call["arguments"])))
        except (InfrastructureError, UserError) as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None


_relays: dict[tuple[asyncio.AbstractEventLoop, str], _Relay] = {}


def _relay(url: str) -> _Relay:
    key = asyncio.get_running_loop(), url
    if key not in _relays:
        _relays[key] = _Relay(url)
        _relays[key].running.add_done_callback(lambda _: _relays.pop(key))
    return _relays[key]


class DeltaWorldToolset(vf.Toolset[vf.SharedToolsetConfig, DeltaWorldState]):
    TOOL_PREFIX = None

    async def setup(self) -> None:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
        self._http = await self._exit_stack.enter_async_context(session)

    def register(self, mcp: Any) -> None:
        """The episode says which tools there are, and checks their arguments."""
        mcp.list_tools, mcp.call_tool = self._with_state(self._list), self._with_state(self._call)

    async def _list(self) -> list[types.Tool]:
        return mcp_tools(self.state.tools)

    async def _call(self, name: str, arguments: dict[str, Any], context: object = None) -> types.CallToolResult:
        try:
            async with self._http.post(self.state.relay, json={"tool": name, "arguments": arguments}) as response:
                if response.status != 200:
                    raise InfrastructureError(await response.text())
                result = await response.json()
        except (InfrastructureError, aiohttp.ClientError, OSError) as error:
            self.state.failure = str(error) or repr(error)
            return mcp_result("The workspace failed.", error=True)
        self.state.done |= result["done"]
        return mcp_result(result["observation"], result["error"])


class DeltaWorldTask(vf.Task[DeltaWorldData, DeltaWorldState, DeltaWorldTaskConfig]):
    @property
    def key(self) -> str:
        return self.data.id

    async def setup(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        await _relay(self.config.url).open(self.data.id, trace, runtime)

    @vf.stop
    async def episode_ended(self, trace: vf.Trace) -> bool:
        return trace.state.done or trace.state.failure is not None

    async def finalize(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        if trace.state.failure or not trace.state.relay:
            raise InfrastructureError(trace.state.failure or "The episode was never opened.")
        episode = _relay(self.config.url).episodes[trace.state.relay.rpartition("/")[2]]
        trace.info[_INFO] = asdict(await episode.finish())

    @vf.reward
    async def verdict(self, trace: vf.Trace) -> float:
        if _INFO not in trace.info:
            raise InfrastructureError("The episode was not scored.")
        return trace.info[_INFO]["reward"]

    async def validate(self, runtime: vf.Runtime) -> bool | None:
        """Whether the scripted solver passes. A task that only the service knows is left unchecked."""
        try:
            script = solver_of(self.data.id)
        except UserError:
            return None
        client, _ = await asyncio.shield(_relay(self.config.url).ready)
        async with client.episode(self.data.id) as episode:
            with suppress(StopIteration):
                call = next(script)
                while not (result := await episode.call(call.tool, **call.arguments)).error:
                    call = script.send(result.observation)
            return (await episode.finish()).reward == 1


class DeltaWorldTaskset(vf.Taskset[DeltaWorldTask, DeltaWorldConfig]):
    @classmethod
    def toolsets(cls, config: DeltaWorldConfig) -> list[vf.Toolset]:
        return [DeltaWorldToolset(vf.SharedToolsetConfig())]

    def load(self) -> Iterator[DeltaWorldTask]:
        config = self.config
        with connect(config.task.url) as client:
            tasks = client.tasks(
                config.split, taskset=config.tasksets, family=config.families, per_family=config.per_family
            )
        # Families take turns, so that the first few tasks are of all of them.
        for task in sorted(tasks, key=lambda task: int(task.id.rpartition("/")[2])):
            about = {"family": task.family, "kind": task.kind, "level": task.level}
            prompts = {"system_prompt": task.system_prompt, "prompt": task.prompt}
            yield DeltaWorldTask(DeltaWorldData(id=task.id, name=task.id, **about, **prompts), config.task)


class DeltaWorldHarness(NullHarness):
    """A chat with the episode's tools alone. Without this, the default would also give the model a shell."""


if __name__ == "__main__":
    DeltaWorldToolset.run()
