"""`connect` and `connect_async`: episodes for any program, without torch."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from delta_world.core.background import BackgroundLoop, BackgroundTasks
from delta_world.core.environment import Call, ToolResult, Verdict, call_fault
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.files import expand_home
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service import client
from delta_world.service.protocol import TaskInfo, served_name
from delta_world.tasks.catalog import TASKSETS
from delta_world.tasks.own import load_taskset

T = TypeVar("T")
Tasksets = str | Path | Sequence[str | Path]
"""One or several, as `--taskset` takes them."""

_AFTER_SUBMIT = ToolResult("Error: The task was submitted, so this call was not run.", error=True, done=True)


class _Opening:
    """What an episode says of itself."""

    def __init__(self, opened: "client.RemoteEpisode | _Opening") -> None:
        self.task: str = opened.task
        self.family: str = opened.family
        self.kind: str = opened.kind
        self.system_prompt: str = opened.system_prompt
        self.prompt: str = opened.prompt
        self.tools: list[dict[str, Any]] = opened.tools
        """As OpenAI's Chat Completions API and Hugging Face's chat templates take them."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The system prompt and the prompt, as a new list to start a chat with."""
        return [{"role": "system", "content": self.system_prompt}, {"role": "user", "content": self.prompt}]


class AsyncEpisode(_Opening):
    """One attempt at a task. Once it has raised `InfrastructureError` it always does, so it never gets a reward."""

    def __init__(self, remote: client.RemoteEpisode, among: set["AsyncEpisode"]) -> None:
        super().__init__(remote)
        self._remote = remote
        self._among = among
        self._submitted = False
        self._verdict: Verdict | None = None
        self._failure: InfrastructureError | UserError | None = None
        self._turn = asyncio.Lock()
        self._requests = BackgroundTasks()
        among.add(self)

    async def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        """Run a tool, after the calls made before. The agent's mistakes give a result with `error` set."""
        return await self._uncut(self._call(Call(tool, arguments)))

    async def finish(self) -> Verdict:
        """Score the tables as they stand, and free the episode. A repeat gives the same verdict."""
        return await self._uncut(self._finish())

    async def close(self) -> None:
        """Free the episode without a verdict. Safe at any time."""
        self._failure = self._failure or UserError(f"This episode of {self.task} is closed.")
        for request in self._requests:
            request.cancel()
        await self._remote.close()
        self._among.discard(self)

    async def _uncut(self, work: Coroutine[Any, Any, T]) -> T:
        """A request runs to its end though its caller is cancelled, or a replay would lack it."""
        request = self._requests.start(work)
        await asyncio.wait([request])
        if request.cancelled() and self._failure:
            raise self._failure
        return request.result()

    @asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        async with self._turn:
            if self._failure and not self._verdict:
                raise self._failure
            try:
                yield
            except (InfrastructureError, UserError) as failure:
                self._failure = failure
                raise

    async def _call(self, call: Call) -> ToolResult:
        async with self._in_turn():
            if self._submitted:
                return _AFTER_SUBMIT
            if self._verdict:
                raise UserError(f"This episode of {self.task} is finished.")
            if fault := call_fault(call, self.tools):
                return ToolResult(f"Error: {fault}", error=True)
            # A model's JSON can hold half of a surrogate pair, which the service would take for a bad request.
            texts = {name: str(value).encode(errors="replace").decode() for name, value in call.arguments.items()}
            result = await self._remote.call(Call(call.tool, texts))
            self._submitted = result.done
            return result

    async def _finish(self) -> Verdict:
        async with self._in_turn():
            self._verdict = self._verdict or await self._remote.finish()
            self._among.discard(self)
            return self._verdict


class AsyncClient:
    """What `connect_async` gives. Any number of its episodes may run at once."""

    def __init__(self, environment: client.PoolEnvironment, tasksets: list[str]) -> None:
        self._environment = environment
        self._tasksets = tasksets
        self._episodes: set[AsyncEpisode] = set()

    async def tasks(
        self,
        split: str = "dev",
        *,
        taskset: Tasksets = (),
        family: str | Sequence[str] = (),
        per_family: int = 40,
    ) -> list[TaskInfo]:
        """The first tasks of each family in a split. The default task sets are `connect`'s, or else all."""
        names = [served_name(name) for name in _listed(taskset) or self._tasksets]
        return await self._environment.tasks(split=split, taskset=names, family=family, per_family=per_family)

    async def open(self, task: str | TaskInfo) -> AsyncEpisode:
        """Start an episode that the caller must finish or close."""
        return AsyncEpisode(await self._environment.open(task if isinstance(task, str) else task.id), self._episodes)

    @asynccontextmanager
    async def episode(self, task: str | TaskInfo) -> AsyncIterator[AsyncEpisode]:
        """Start an episode of a task such as `dev/A/0`, and free it when the block ends."""
        episode = await self.open(task)
        try:
            yield episode
        finally:
            await episode.close()


@asynccontextmanager
async def connect_async(
    url: str | None = None, *, taskset: Tasksets = (), token: str | None = None, **settings: Any
) -> AsyncIterator[AsyncClient]:
    """`connect`, for asyncio."""
    try:
        workspace = WorkspaceSettings(url=url, **settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"The setting workspace.{first['loc'][0]}: {first['msg']}.") from None
    tasksets = _listed(taskset)
    # Only the service keeps them, so that the next connection sees an edit. Here a bad file gives its own error.
    for name in tasksets if url is None else ():
        if name not in TASKSETS and load_taskset(name) is None:
            raise UserError(f"There is no task set {name!r}: it is neither a folder nor installed.")
    async with client.connect(workspace, token=token, tasksets=tasksets) as environment:
        connected = AsyncClient(environment, tasksets)
        try:
            yield connected
        finally:
            await asyncio.gather(*(episode.close() for episode in list(connected._episodes)))


def _listed(taskset: Tasksets) -> list[str]:
    return [str(expand_home(name)) for name in ([taskset] if isinstance(taskset, str | Path) else taskset)]


class Episode(_Opening):
    """One attempt at a task. Once it has raised `InfrastructureError` it always does, so it never gets a reward."""

    def __init__(self, episode: AsyncEpisode, loop: BackgroundLoop) -> None:
        super().__init__(episode)
        self._episode = episode
        self._loop = loop

    def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        """Run a tool. The agent's mistakes, such as bad SQL or an unknown tool, give a result with `error` set."""
        return self._loop.run(self._episode.call(tool, **arguments))

    def finish(self) -> Verdict:
        """Score the tables as they stand, and free the episode. A repeat gives the same verdict."""
        return self._loop.run(self._episode.finish())

    def close(self) -> None:
        """Free the episode without a verdict. Safe at any time."""
        if self._loop.running:
            self._loop.run(self._episode.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client:
    """What `connect` gives. Threads may share it."""

    def __init__(self, connected: AsyncClient, loop: BackgroundLoop) -> None:
        self._client = connected
        self._loop = loop

    def tasks(
        self,
        split: str = "dev",
        *,
        taskset: Tasksets = (),
        family: str | Sequence[str] = (),
        per_family: int = 40,
    ) -> list[TaskInfo]:
        """The first tasks of each family in a split. The default task sets are `connect`'s, or else all."""
        return self._loop.run(self._client.tasks(split, taskset=taskset, family=family, per_family=per_family))

    def episode(self, task: str | TaskInfo) -> Episode:
        """Start an episode of a task such as `dev/A/0`. In a `with` statement, it is freed when the block ends."""
        return Episode(self._loop.run(self._client.open(task)), self._loop)


@contextmanager
def connect(
    url: str | None = None, *, taskset: Tasksets = (), token: str | None = None, **settings: Any
) -> Iterator[Client]:
    """Use the services at `url`, separated by commas, or else start one for the length of the block.

    `taskset` is what `tasks` lists by default. A service that is started here loads it; a running one must have it.
    `token` is by default `DELTA_WORLD_TOKEN`. `settings` are those of the section `workspace`, such as `heap_mb=4096`.
    Episodes that are still open are freed when the block ends, or a few seconds after this process is killed.
    """
    loop, stack = BackgroundLoop(), AsyncExitStack()
    try:
        connecting = connect_async(url, taskset=taskset, token=token, **settings)
        yield Client(loop.run(stack.enter_async_context(connecting)), loop)
    finally:
        if loop.running:
            try:
                loop.run(stack.aclose())
            finally:
                loop.close()
