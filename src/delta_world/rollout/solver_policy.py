"""A task's scripted solver as a policy. Its episodes are the default SFT data, and prove a task solvable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from delta_world.core.environment import Call, Environment, Episode, ToolResult, Verdict
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.environment import CATALOG
from delta_world.rollout.activity import Activity
from delta_world.rollout.loop import Attempts, play_episode
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message


@dataclass(frozen=True)
class Demonstration:
    """The solver's episode, and the verifier's verdict on it."""

    task: str
    family: str
    kind: str
    prompt: str
    tools: list[dict[str, Any]]
    calls: list[tuple[Call, ToolResult]]
    verdict: Verdict

    @property
    def messages(self) -> list[Message]:
        return _messages(self.prompt, self.calls)


class SolverConversation:
    """It stops at a call that fails, and the verdict says what that left undone."""

    def __init__(self, episode: Episode, seed: int) -> None:
        self.episode = episode
        self.calls: list[tuple[Call, ToolResult]] = []
        self._script = CATALOG.solver_of(episode.task)

    async def act(self) -> Attempts:
        try:
            self._call = self._script.send(self.calls[-1][1].observation) if self.calls else next(self._script)
        except StopIteration:
            return []
        return [self._call]

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        self.calls.append((self._call, results[0]))
        return Ending.NO_CALL if results[0].error else None

    def record(self, rollout: Rollout) -> None:
        rollout.messages = _messages(self.episode.prompt, self.calls)


async def demonstrate(environment: Environment, task_id: str) -> Demonstration:
    rollout, solver = await play_episode(SolverConversation, environment, task_id, 0, Activity())
    episode, verdict = solver.episode, Verdict(rollout.reward or 0.0, rollout.reason)
    return Demonstration(task_id, episode.family, episode.kind, episode.prompt, episode.tools, solver.calls, verdict)


def _messages(prompt: str, calls: Sequence[tuple[Call, ToolResult]]) -> list[Message]:
    """As a sampled episode has them: a call a turn, and no reply to `submit`."""
    messages = opening_messages(prompt)
    for call, result in calls:
        messages.append(assistant_message("", [call]))
        if not result.done:
            messages.append(tool_message(result.observation))
    return messages
