"""Teachers play a task to show how it is done."""

from dataclasses import dataclass
from typing import Any

from delta_world.agent.messages import assistant_message, opening_messages, tool_message
from delta_world.core.environment import Call, Environment, ToolResult, Verdict
from delta_world.core.rollout import Message
from delta_world.tasks import get_task


@dataclass(frozen=True)
class Demonstration:
    """A teacher's episode, and what the verifier made of it."""

    task: str
    family: str
    kind: str
    prompt: str
    tools: list[dict[str, Any]]
    calls: list[tuple[Call, ToolResult]]
    verdict: Verdict

    @property
    def messages(self) -> list[Message]:
        """The conversation as the agent loop would record it: a call a turn, and no reply to `submit`."""
        messages = opening_messages(self.prompt)
        for call, result in self.calls:
            messages.append(assistant_message("", [call]))
            if not result.done:
                messages.append(tool_message(result.observation))
        return messages


async def demonstrate(environment: Environment, task_id: str) -> Demonstration:
    """Play a task's scripted solver. It stops at a call that fails, and the verdict says what that left undone."""
    solver = get_task(task_id).solve()
    episode = await environment.open(task_id)
    try:
        calls = []
        call: Call | None = next(solver)
        while call is not None:
            result = await episode.call(call)
            calls.append((call, result))
            try:
                call = None if result.done or result.error else solver.send(result.observation)
            except StopIteration:
                call = None
        verdict = await episode.finish()
    finally:
        await episode.close()
    return Demonstration(episode.task, episode.family, episode.kind, episode.prompt, episode.tools, calls, verdict)
