"""Reads the tool calls out of an assistant's turn, in Nemotron's XML style or the JSON style."""

import json
import re
from dataclasses import dataclass

from delta_world.core.environment import Call
from delta_world.core.tools import call_fault

_THOUGHT = re.compile(r"\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_BLOCK = re.compile(
    r"<tool_call>(?P<tagged>.*?)(?:</tool_call>|(?=<tool_call>)|\Z)"
    r"|(?P<function><function=.*?(?:</function>|\Z))(?:\s*</tool_call>)?"
    r'|\A\s*(?P<json>\{\s*"name"\s*:.*)',
    re.DOTALL,
)
_FUNCTION = re.compile(r"<function=([^<>]*)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^<>]*)>\n?(.*?)\n?(?:</parameter>|(?=<parameter=)|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Malformed:
    """An attempt at a call that cannot be run. `fault` says why, in words for the agent."""

    fault: str

    @property
    def reply(self) -> str:
        return f"Error: the call was not run. {self.fault}"


@dataclass(frozen=True)
class Turn:
    """What an assistant said, and its attempts at calls, in order. Malformed ones also stay in `content`."""

    content: str
    attempts: list[Call | Malformed]

    @property
    def calls(self) -> list[Call]:
        return [attempt for attempt in self.attempts if isinstance(attempt, Call)]


def parse_turn(text: str) -> Turn:
    """Read a finished turn. A call that the model only thought about, in a leading `<think>` block, is not made."""
    thought = _THOUGHT.match(text)
    start = thought.end() if thought else 0
    attempts: list[Call | Malformed] = []

    def take(block: re.Match[str]) -> str:
        found = _read_block((block["tagged"] or block["function"] or block["json"] or "").strip())
        attempts.extend(found)
        return "" if all(isinstance(attempt, Call) for attempt in found) else block[0]

    content = text[:start] + _BLOCK.sub(take, text[start:])
    return Turn(content.strip(), attempts)


def read_call(tool: object, arguments: object) -> Call | Malformed:
    """A call that an API gave in parts. Its arguments are an object, or the JSON text of one."""
    return _read_json(json.dumps({"name": tool, "arguments": arguments}))


def without_thought(text: str) -> str:
    """What follows a leading `<think>` block, whose opening tag a server's template may have written itself."""
    return text.split("</think>", 1)[-1].strip()


def format_call(call: Call) -> str:
    """Write a call in the XML style."""
    parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in call.arguments.items())
    return f"<tool_call>\n<function={call.tool}>\n{parameters}</function>\n</tool_call>"


def _read_block(body: str) -> list[Call | Malformed]:
    if body.startswith("{"):
        return [_read_json(body)]
    found = [_read_function(name.strip(), inside) for name, inside in _FUNCTION.findall(body)]
    return found or [Malformed("A tool call needs <function=NAME>, its parameters, and </function>.")]


def _read_function(tool: str, inside: str) -> Call | Malformed:
    parameters = _PARAMETER.findall(inside)
    arguments = {name.strip(): value for name, value in parameters}
    if len(arguments) < len(parameters):
        return Malformed("A parameter is given twice.")
    return _checked(Call(tool, arguments))


def _read_json(body: str) -> Call | Malformed:
    # Fractions stay as the model wrote them, so that no NaN or infinity reaches the service.
    decode = json.JSONDecoder(strict=False, parse_float=str, parse_constant=str).decode
    try:
        call = decode(body)
        arguments = call.get("arguments", call.get("parameters"))
        if isinstance(arguments, str):
            arguments = decode(arguments)
        json.dumps([call, arguments], ensure_ascii=False).encode()  # An escaped lone surrogate is not text.
    except (ValueError, RecursionError):
        return Malformed("The tool call is not valid JSON.")
    if not isinstance(call.get("name"), str) or not isinstance(arguments, dict):
        return Malformed('A JSON tool call needs a "name" and an object of "arguments".')
    return _checked(Call(call["name"], arguments))


def _checked(call: Call) -> Call | Malformed:
    fault = call_fault(call)
    return Malformed(fault) if fault else call
