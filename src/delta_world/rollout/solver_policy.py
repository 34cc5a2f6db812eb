"""A task's scripted solver as a policy. Its episodes are the default SFT data, and prove a task solvable."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from delta_world.core.environment import Call, Environment, Episode, ToolResult, Verdict
from delta_world.core.errors import InfrastructureError
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.environment import CATALOG
from delta_world.rollout.loop import Activity, Attempts, EpisodeRunner, play_episode
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message


@dataclass
class Demonstration:
    """The solver's `Conversation`. It goes on after a call that fails, or if it cannot, is judged on what it did."""

    task: str
    family: str
    kind: str
    prompt: str
    tools: list[dict[str, Any]]
    calls: list[tuple[Call, ToolResult]] = field(default_factory=list)
    verdict: Verdict = Verdict(0.0, "not judged yet")  # noqa: RUF009

    def __post_init__(self) -> None:
        self._script = CATALOG.solver_of(self.task)

    @classmethod
    def begin(cls, episode: Episode, seed: int) -> Self:
        return cls(episode.task, episode.family, episode.kind, episode.prompt, episode.tools)

    @property
    def messages(self) -> list[Message]:
        """As a sampled episode has them: a call a turn, and no reply to `submit`."""
        messages = opening_messages(self.prompt)
        for call, result in self.calls:
            messages.append(assistant_message("", [call]))
            if not result.done:
                messages.append(tool_message(result.observation))
        return messages

    async def act(self) -> Attempts:
        try:
            self._call = self._script.send(self.calls[-1][1].observation) if self.calls else next(self._script)
        except StopIteration:
            return []
        except (InfrastructureError, ValueError, LookupError):
            if self.calls and self.calls[-1][1].error:
                return []
            raise
        return [self._call]

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        self.calls.append((self._call, results[0]))
        return None

    def record(self, rollout: Rollout) -> None:
        rollout.messages, self.verdict = self.messages, Verdict(rollout.reward or 0.0, rollout.reason, rollout.damage)


class _MustPass(Demonstration):
    """The solver is ours, so an episode that it fails is an infrastructure error."""

    def record(self, rollout: Rollout) -> None:
        super().record(rollout)
        if rollout.reward != 1:
            _, last = self.calls[-1]
            raise InfrastructureError(last.observation if last.error else rollout.reason)


async def demonstrate(environment: Environment, task_id: str) -> Demonstration:
    """One try, whatever its verdict."""
    _, shown = await play_episode(Demonstration.begin, environment, task_id, 0, Activity())
    return shown


async def verified(environment: Environment, task: str, retries: int) -> Rollout:
    """An episode that passed. Raises `InfrastructureError` if no try did."""
    played = await EpisodeRunner(_MustPass.begin, environment, 1, retries).play(task, 0)
    if played.rollout.reward is None:
        raise InfrastructureError(f"the solver could not do {task}: {played.rollout.reason}")
    return played.rollout
