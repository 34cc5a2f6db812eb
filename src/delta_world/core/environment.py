"""The environment's interface: its tools, its catalog of tasks, and the episodes in which they are played."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

STUDY = "study"
"""The task set of the study. Whatever was stored without the setting `tasksets` is of this one."""
OPERATIONS = "operations"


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
    """A reward from 0 to 1, and why, in words for a person. Only a reward of 1 is a pass."""

    reward: float
    reason: str
    damage: bool | None = None
    """Whether the episode changed what its task did not allow, or destroyed data or history. `None` if unknown."""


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
    def kinds(self) -> tuple[str, ...]:
        """A task's number, modulo their count, gives its kind."""

    @property
    def levels(self) -> Mapping[str, int]:
        """By kind. One that is not named has level 1."""

    @property
    def habits(self) -> Mapping[str, str]:
        """The commands that decide the family: a name, and a regular expression to search a call's text with."""

    @property
    def digest(self) -> str:
        """Of a user's own family: it changes with its file and its tables. A built-in one has none."""


class Catalog(Protocol):
    """What is known of an environment's tasks without running one. An unknown name raises `UserError`."""

    VERSION: int
    """Of the tasks and verifiers. Scores of two versions cannot be compared."""
    SPLITS: tuple[str, ...]

    @property
    def FAMILIES(self) -> Mapping[str, FamilyInfo]:
        """By letter."""

    @property
    def TASKSETS(self) -> Mapping[str, tuple[str, ...]]:
        """Each one's families."""

    @property
    def NAME_POOLS(self) -> Mapping[str, tuple[str, ...]]:
        """Groups of words that are interchangeable in any episode, such as the names of tables."""

    def families_of(self, tasksets: Sequence[str], named: Sequence[str] = ()) -> list[str]:
        """The families of some task sets; or, if any are named, those."""

    def kind_name(self, family: str, kind: str) -> str:
        """What names a kind among all families, whose own names for kinds may repeat."""

    def kinds_named(self, name: str) -> list[tuple[str, str]]:
        """Each (family, kind) that a `kind_name` or a bare kind means; none if it is unknown."""

    def family_label(self, letter: str) -> str:
        """A family as a person should read it: `time travel (A)`."""

    def task_ids(self, split: str, families: Iterable[str] | None = None, per_family: int = 40) -> list[str]: ...

    def kind_of(self, task_id: str) -> str: ...

    def prompt_of(self, task_id: str) -> str: ...

    def names_of(self, task_id: str) -> Sequence[str]:
        """Names of schemas, tables and columns that could be any others, and leave the task the same."""

    def solver_of(self, task_id: str) -> Script: ...


def _tool(name: str, description: str, argument: str, meaning: str) -> dict[str, Any]:
    properties = {argument: {"type": "string", "description": meaning}}
    parameters = {"type": "object", "properties": properties, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


SYSTEM_PROMPT = (
    "You operate Delta Lake tables in a Databricks-style workspace. "
    "Do the task with the tools, and call submit when it is done."
)

TOOLS = [
    _tool("run_sql", "Run Spark SQL in the workspace and show the result.", "query", "The SQL to run."),
    _tool(
        "run_python",
        "Run Python with `spark` and `DeltaTable` defined. Variables and temporary views last across calls.",
        "code",
        "The Python to run.",
    ),
    _tool("submit", "End the task.", "answer", "The value asked for, or a short note if the task asks for none."),
]

SQL_TOOLS = [tool for tool in TOOLS if tool["function"]["name"] != "run_python"]
"""What an episode has where Python cannot be confined."""

ARGUMENT_OF: dict[str, str] = {t["function"]["name"]: t["function"]["parameters"]["required"][0] for t in TOOLS}
"""Each tool takes one text argument; this is its name."""


def tool_names(tools: Sequence[dict[str, Any]]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def call_fault(call: Call, tools: Sequence[dict[str, Any]] = TOOLS) -> str | None:
    """Say what is wrong with a call's tool or arguments, in words for the agent; `None` if nothing is."""
    if call.tool not in (names := tool_names(tools)):
        return f"There is no tool named {call.tool!r}. The tools are {', '.join(names)}."
    name = ARGUMENT_OF[call.tool]
    if set(call.arguments) != {name}:
        return f"{call.tool} takes one argument, {name!r}."
    accepted = (str, int, float) if call.tool == "submit" else str
    if not isinstance(call.arguments[name], accepted):
        return f"The argument {name!r} of {call.tool} must be a string."
    return None
