"""What an agent, a teacher or a person sees of a task."""

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Call:
    """One use of a tool."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    """A tool's answer. `error` marks the agent's own mistake, and `done` a `submit`."""

    observation: str
    error: bool = False
    done: bool = False


@dataclass(frozen=True)
class Verdict:
    """A reward of 0 or 1, and why, in words for a person."""

    reward: float
    reason: str


class Episode(Protocol):
    """One attempt at a task. Every method raises `InfrastructureError` on a failure of ours."""

    task: str
    family: str
    kind: str
    prompt: str
    tools: list[dict[str, Any]]
    """Without `run_python` where the service cannot confine it."""
    replays: int
    """How often a failure of ours made it start again and repeat its calls, unseen by the agent."""
    cache_hits: int
    cache_lookups: int
    """After `finish`: how many statements and verdicts were looked for in the cache. It had `cache_hits` of them."""

    async def call(self, call: Call) -> ToolResult:
        """Run a tool. An unknown tool or wrong arguments give a result with `error` set."""

    async def finish(self) -> Verdict:
        """Judge the tables as they stand, and free the episode."""

    async def close(self) -> None:
        """Free the episode without a verdict. Safe after `finish`, and never raises."""


class Environment(Protocol):
    """A source of episodes."""

    async def open(self, task: str) -> Episode:
        """Start an episode of a task such as `dev/A/0`. An unknown task raises `Refusal`."""
