"""One episode as an MCP server on standard input and output."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from delta_world.api import AsyncEpisode, connect_async
from delta_world.core.environment import SYSTEM_PROMPT, TOOLS, Verdict
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.tasks.catalog import draw_parameters, prompt_of

_READ_TASK = types.Tool(
    name="read_task", description="Show the task. Call this first.", input_schema={"type": "object", "properties": {}}
)
"""Not every client shows a server's instructions or its prompts to the model."""


def mcp_tools(tools: Sequence[dict[str, Any]]) -> list[types.Tool]:
    functions = [tool["function"] for tool in tools]
    return [types.Tool(name=f["name"], description=f["description"], input_schema=f["parameters"]) for f in functions]


def mcp_result(text: str, error: bool = False, data: dict[str, Any] | None = None) -> types.CallToolResult:
    content = types.TextContent(type="text", text=text)
    return types.CallToolResult(content=[content], is_error=error, structured_content=data)


async def serve(task: str, settings: WorkspaceSettings, on_verdict: Callable[[Verdict], None]) -> None:
    """Serve until the client leaves. The episode is scored at `submit`, or else then, if it has had a call."""
    async with AsyncExitStack() as stack:

        async def open_episode() -> AsyncEpisode:
            return await (await stack.enter_async_context(connect_async(**settings.model_dump()))).open(task)

        # A client waits only seconds for its handshake, so that is not held up by Spark's start.
        prompt = None
        if settings.url is None:
            draw_parameters(settings)
            prompt = f"{SYSTEM_PROMPT}\n\n{prompt_of(task)}"
        opening, tools = asyncio.create_task(open_episode()), TOOLS
        try:
            if prompt is None:
                episode = await opening
                prompt, tools = f"{episode.system_prompt}\n\n{episode.prompt}", episode.tools
            player = _Player(opening, prompt, tools, on_verdict)
            server = player.server()
            async with stdio_server() as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
            if player.called:
                await player.finish()
            elif opening.done():
                opening.result()  # Raises what kept the service from starting.
        finally:
            opening.cancel()
            await asyncio.wait([opening])


@dataclass
class _Player:
    opening: asyncio.Task[AsyncEpisode]
    prompt: str
    tools: list[dict[str, Any]]
    on_verdict: Callable[[Verdict], None]
    called: bool = False
    scored: bool = False

    def server(self) -> Server[Any]:
        return Server(
            "delta-world",
            version=version("delta-world"),
            instructions=self.prompt,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    async def finish(self) -> Verdict:
        verdict = await self.opening.result().finish()
        if not self.scored:
            self.scored = True
            self.on_verdict(verdict)
        return verdict

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_READ_TASK, *mcp_tools(self.tools)])

    async def _call_tool(self, _: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name == _READ_TASK.name:
            return mcp_result(self.prompt)
        try:
            episode = await asyncio.shield(self.opening)
            self.called = True
            result = await episode.call(call.name, **call.arguments or {})
            if result.error or not result.done:
                return mcp_result(result.observation, result.error)
            verdict = await self.finish()
        except (InfrastructureError, UserError) as error:
            raise MCPError(types.INTERNAL_ERROR, f"The workspace failed, so there is no reward. {error}") from None
        return mcp_result(f"{result.observation}\nReward {verdict.reward:g}. {verdict.reason}", data=asdict(verdict))

    async def _list_prompts(self, *_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[types.Prompt(name="task", description="The task to do.")])

    async def _get_prompt(self, _: object, asked: types.GetPromptRequestParams) -> types.GetPromptResult:
        if asked.name != "task":
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt named {asked.name!r}. The only one is 'task'.")
        content = types.TextContent(type="text", text=self.prompt)
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])
