"""The environment's interface: its catalog of tasks, and the episodes in which they are played."""

from collections.abc import Generator, Iterable, Mapping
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
        """Start an episode of a task such as `dev/A/0`. An unknown task raises `UserError`."""


Script = Generator[Call, str, None]
"""A scripted solution. It yields each call, and is sent that call's observation."""


class FamilyInfo(Protocol):
    @property
    def kinds(self) -> tuple[str, ...]: ...

    @property
    def habits(self) -> Mapping[str, str]:
        """The commands that decide the family: a name, and a regular expression to search a call's text with."""


class Catalog(Protocol):
    """What is known of an environment's tasks without running one. An unknown name raises `UserError`."""

    VERSION: int
    """Of the tasks and verifiers. Scores of two versions cannot be compared."""
    SPLITS: tuple[str, ...]

    @property
    def FAMILIES(self) -> Mapping[str, FamilyInfo]:
        """By letter."""

    @property
    def NAME_POOLS(self) -> Mapping[str, tuple[str, ...]]:
        """Groups of words that are interchangeable in any episode, such as the names of tables."""

    def family_label(self, letter: str) -> str:
        """A family as a person should read it: `time travel (A)`."""

    def task_ids(self, split: str, families: Iterable[str] | None = None, per_family: int = 40) -> list[str]: ...

    def kind_of(self, task_id: str) -> str: ...

    def prompt_of(self, task_id: str) -> str: ...

    def solver_of(self, task_id: str) -> Script: ...
