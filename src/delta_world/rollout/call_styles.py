"""The ways in which models write tool calls, and a reader for each.

A reader is given a turn and the match of its style's opening. It gives the attempts that it finds there and where they
end, or `None` for the end if that cannot be told. No reader gives a part of an argument as the whole.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from delta_world.core.environment import Call
from delta_world.core.tools import call_fault


@dataclass(frozen=True)
class Malformed:
    """An attempt at a call that cannot be run. `fault` says why, in words for the agent."""

    fault: str

    @property
    def reply(self) -> str:
        return f"Error: the call was not run. {self.fault}"


Attempt = Call | Malformed
Found = tuple[list[Attempt], int | None]

NOT_A_CALL = Malformed("A tool call needs <function=NAME>, its parameters, and </function>.")
UNKNOWN_STYLE = Malformed("Write the call in the format that came with the list of tools.")
CLOSING_TAGS = ("</parameter>", "</function>", "</arg_value>", "</tool_call>")

_NOT_JSON = Malformed("The tool call is not valid JSON.")
# Fractions stay as the model wrote them, so that no NaN or infinity reaches the service.
_JSON = json.JSONDecoder(strict=False, parse_float=str, parse_constant=str)
_SPACE = re.compile(r"\s*")
_NEXT_OBJECT = re.compile(r"\s*[;,]?\s*(?=\{)")
_AFTER_JSON = re.compile(r"\s*(?:</function>(?:\s*</tool_call>)?|</tool_call>|(?=<tool_call>|<\|python_tag\|>)|\Z)")
_MISTRAL_NAME = re.compile(r"\s*([^\s\[\]{}]+)\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?")

_WRAPPER_END = re.compile(r"(?:\s*</tool_call>)?")
_FUNCTION = r"<function=[^<>]*>\s*<parameter="
_KEYED = r"<tool_call>\s*[\w.-]+\s*<arg_key>"
_NEXT_CALL = rf'(?:<tool_call>\s*)?<function=[^<>]*>\s*(?:<parameter=|</function>|\{{)|<tool_call>\s*\{{\s*"|{_KEYED}'
_LAST_TAG = rf"(?:</parameter>\s*)?</function>(?=\s*(?:</tool_call>\s*(?:{_NEXT_CALL}|\Z)|\Z))"
_CLOSED = r"</parameter>\s*</function>|(?<=\n)</function>(?=\s*</tool_call>)"
# In a call that gives each tag a line of its own, a tag within a line is part of the value, unless it is the last.
_OWN_LINES = re.compile(r"\s*<parameter=[^<>]*>\n")
_TAGS_ON_OWN_LINES = re.compile(rf"(?P<close>^(?:{_CLOSED})|{_LAST_TAG})|^{_FUNCTION}", re.MULTILINE)
_TAGS_ANYWHERE = re.compile(rf"(?P<close>{_CLOSED}|{_LAST_TAG})|{_FUNCTION}")
_KEYED_TAGS = re.compile(rf"(?P<close></arg_value>\s*</tool_call>)|{_KEYED}")
_ANOTHER_CALL = re.compile(_NEXT_CALL)
_PARAMETER = re.compile(r"<parameter=([^<>]*)>\n?(.*?)\n?\Z", re.DOTALL)
_KEY_AND_VALUE = re.compile(r"<arg_key>([^<>]*)</arg_key>\s*<arg_value>(.*)", re.DOTALL)


def format_call(call: Call) -> str:
    """Write a call in the XML style."""
    parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in call.arguments.items())
    return f"<tool_call>\n<function={call.tool}>\n{parameters}</function>\n</tool_call>"


def read_call(tool: object, arguments: object) -> Attempt:
    """A call that an API gave in parts. Its arguments are an object, or the JSON text of one."""
    return _from_object(_JSON.decode(json.dumps({"name": tool, "arguments": arguments})))


def read_arguments(tool: str, text: str, start: int) -> Found:
    """A call whose tool is named outside its JSON."""
    try:
        arguments, end = _decode(text, start)
    except (ValueError, RecursionError):
        return [_NOT_JSON], None
    return [_from_object({"name": tool, "arguments": arguments})], end


def read_objects(text: str, opening: re.Match[str]) -> Found:
    """Hermes, Qwen and Llama 3: `{"name": ..., "arguments": ...}`."""
    return _closed(text, _objects(text, opening.end()))


def _read_function(text: str, opening: re.Match[str]) -> Found:
    """Nemotron and Qwen3-Coder: `<function=NAME><parameter=NAME>`. Llama 3.1 puts JSON in the same tag."""
    tool, start = opening["function_name"].strip(), opening.end()
    if text.startswith("{", _skip(_SPACE, text, start)):
        return _closed(text, read_arguments(tool, text, start))
    close = _closing(text, start, _TAGS_ON_OWN_LINES if _OWN_LINES.match(text, start) else _TAGS_ANYWHERE)
    if close is None:
        return [NOT_A_CALL], None
    between = r"</parameter>\s*" if close[0].startswith("</parameter>") else r"(?:</parameter>\s*)?"
    parts = re.split(rf"{between}(?=<parameter=)", text[start : close.start()])
    return [_from_pairs(tool, parts, _PARAMETER)], _skip(_WRAPPER_END, text, close.end())


def _read_keyed(text: str, opening: re.Match[str]) -> Found:
    """GLM-4.5 and later: `<tool_call>NAME<arg_key>NAME</arg_key><arg_value>`."""
    close = _closing(text, opening.end(), _KEYED_TAGS)
    if close is None:
        return [Malformed("A tool call must end with </arg_value> and </tool_call>.")], None
    parts = re.split(r"</arg_value>\s*(?=<arg_key>)", text[opening.end() : close.start()])
    return [_from_pairs(opening["keyed_name"], parts, _KEY_AND_VALUE)], close.end()


def _read_mistral(text: str, opening: re.Match[str]) -> Found:
    """`[TOOL_CALLS]` and a list of objects or, from the tokenizer's version 11 on, `NAME[ARGS]` and the arguments."""
    named = _MISTRAL_NAME.match(text, opening.end())
    return read_arguments(named[1], text, named.end()) if named else _objects(text, opening.end())


STYLES: dict[str, tuple[str, Callable[[str, re.Match[str]], Found]]] = {
    "function": (r"(?:<tool_call>\s*)?<function=(?P<function_name>[^<>]*)>", _read_function),
    "keyed": (r"<tool_call>\s*(?P<keyed_name>[\w.-]+)\s*(?=<arg_key>)", _read_keyed),
    "objects": (r"<tool_call>(?=\s*[\[{])|<\|python_tag\|>", read_objects),
    "mistral": (r"\[TOOL_CALLS\]", _read_mistral),
}
"""The pattern that opens a call, and its reader."""


def _closing(text: str, start: int, tags: re.Pattern[str]) -> re.Match[str] | None:
    """Values are not escaped and may hold any tag. So a call ends at its last closing tags before the next call."""
    depth, close = 1, None
    for tag in tags.finditer(text, start):
        if close and _ANOTHER_CALL.search(text, close.end(), tag.end()):
            break
        depth += -1 if tag["close"] else 1
        if depth <= 0:
            close = tag
    return close


def _objects(text: str, start: int) -> Found:
    calls = []
    try:
        while True:
            value, end = _decode(text, start)
            calls += value if isinstance(value, list) and value else [value]
            if not (more := _NEXT_OBJECT.match(text, end)):
                return [_from_object(call) for call in calls], end
            start = more.end()
    except (ValueError, RecursionError):
        return [_NOT_JSON], None


def _closed(text: str, found: Found) -> Found:
    """JSON that has more after it may have been ended by a quote that the model did not escape."""
    attempts, end = found
    after = None if end is None else _AFTER_JSON.match(text, end)
    return (attempts, after.end()) if after else ([_NOT_JSON], None)


def _decode(text: str, start: int) -> tuple[Any, int]:
    return _JSON.raw_decode(text, _skip(_SPACE, text, start))


def _skip(optional: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := optional.match(text, start)) else start


def _from_pairs(tool: str, parts: list[str], pair: re.Pattern[str]) -> Attempt:
    matches = [pair.search(part) for part in parts if part.strip()]
    pairs = [(found[1].strip(), found[2]) for found in matches if found]
    if len(pairs) < len(matches):
        return Malformed("Each parameter needs its name and its value in their tags.")
    if len(dict(pairs)) < len(pairs):
        return Malformed("A parameter is given twice.")
    return _checked(Call(tool, dict(pairs)))


def _from_object(call: Any) -> Attempt:
    fields = call if isinstance(call, dict) else {}
    arguments = fields.get("arguments", fields.get("parameters"))
    try:
        if isinstance(arguments, str):
            arguments = _JSON.decode(arguments)
        json.dumps([call, arguments], ensure_ascii=False).encode()  # An escaped lone surrogate is not text.
    except (ValueError, RecursionError):
        return _NOT_JSON
    if not isinstance(fields.get("name"), str) or not isinstance(arguments, dict):
        return Malformed('A JSON tool call needs a "name" and an object of "arguments".')
    return _checked(Call(fields["name"], arguments))


def _checked(call: Call) -> Attempt:
    fault = call_fault(call)
    return Malformed(fault) if fault else call
