"""The agent's three tools, as function schemas for a chat template."""

from collections.abc import Sequence
from typing import Any

from delta_world.core.environment import Call


def _tool(name: str, description: str, argument: str, meaning: str) -> dict[str, Any]:
    properties = {argument: {"type": "string", "description": meaning}}
    parameters = {"type": "object", "properties": properties, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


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
