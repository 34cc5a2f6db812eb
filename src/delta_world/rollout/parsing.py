"""Splits an assistant's turn into its reasoning, its text and its tool calls, in any model's call style."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from delta_world.core.environment import ARGUMENT_OF, Call, call_fault


@dataclass(frozen=True)
class Malformed:
    """An attempt at a call that cannot be run. `fault` says why, in words for the agent."""

    fault: str

    @property
    def reply(self) -> str:
        return f"Error: the call was not run. {self.fault}"


Attempt = Call | Malformed
Found = tuple[list[Attempt], int | None]
"""What a call style's reader finds: the attempts, and where they end, or `None` if that cannot be told."""

_NOT_A_CALL = Malformed("A tool call needs <function=NAME>, its parameters, and </function>.")
_UNKNOWN_STYLE = Malformed("Write the call in the format that came with the list of tools.")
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


def _read_arguments(tool: str, text: str, start: int) -> Found:
    """A call whose tool is named outside its JSON."""
    try:
        arguments, end = _decode(text, start)
    except (ValueError, RecursionError):
        return [_NOT_JSON], None
    return [_from_object({"name": tool, "arguments": arguments})], end


def _read_objects(text: str, opening: re.Match[str]) -> Found:
    """Hermes, Qwen and Llama 3: `{"name": ..., "arguments": ...}`."""
    return _closed(text, _objects(text, opening.end()))


def _read_function(text: str, opening: re.Match[str]) -> Found:
    """Nemotron and Qwen3-Coder: `<function=NAME><parameter=NAME>`. Llama 3.1 puts JSON in the same tag."""
    tool, start = opening["function_name"].strip(), opening.end()
    if text.startswith("{", _skip(_SPACE, text, start)):
        return _closed(text, _read_arguments(tool, text, start))
    close = _closing(text, start, _TAGS_ON_OWN_LINES if _OWN_LINES.match(text, start) else _TAGS_ANYWHERE)
    if close is None:
        return [_NOT_A_CALL], None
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
    return _read_arguments(named[1], text, named.end()) if named else _objects(text, opening.end())


_STYLES: dict[str, tuple[str, Callable[[str, re.Match[str]], Found]]] = {
    "function": (r"(?:<tool_call>\s*)?<function=(?P<function_name>[^<>]*)>", _read_function),
    "keyed": (r"<tool_call>\s*(?P<keyed_name>[\w.-]+)\s*(?=<arg_key>)", _read_keyed),
    "objects": (r"<tool_call>(?=\s*[\[{])|<\|python_tag\|>", _read_objects),
    "mistral": (r"\[TOOL_CALLS\]", _read_mistral),
}
"""The pattern that opens a call, and its reader. No reader gives a part of an argument as the whole."""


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


_THOUGHT_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
THOUGHT_OPENS, THOUGHT_CLOSES = ("|".join(map(re.escape, tags)) for tags in (_THOUGHT_TAGS, _THOUGHT_TAGS.values()))

_MARK = re.compile(
    "|".join(
        [
            f"(?P<opens>{THOUGHT_OPENS})|(?P<closes>{THOUGHT_CLOSES})",
            *(f"(?P<{name}>{opening})" for name, (opening, _) in _STYLES.items()),
            r"(?P<empty><tool_call>|<function=)",
            r"(?P<unknown>(?i:<[|｜]?(?:\w+:)?(?:tool|function)[_▁]?call[\w▁]*[|｜]?>))",
        ]
    )
)
_UNTAGGED_JSON = re.compile(r'\s*(?=\{\s*"(?:name"\s*:|type"\s*:\s*"function"))')
_HARMONY_HEADER = re.compile(
    r"(?:<\|start\|>assistant)?(?=\s*to=|<\|channel\|>)(?P<header>.{0,200}?)<\|message\|>", re.DOTALL
)
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")
_CALL_LIKE = re.compile(
    "|".join(
        rf"""\b{tool}(?:\(["']|\W+(?:\w+\W+){{0,4}}?(?:{argument}["'=<>]|(?<=\{{){argument}:))"""
        for tool, argument in ARGUMENT_OF.items()
    )
)


@dataclass(frozen=True)
class Turn:
    """What an assistant said, and its attempts at calls, in order. Malformed ones also stay in `content`."""

    content: str
    attempts: list[Attempt]

    @property
    def calls(self) -> list[Call]:
        return [attempt for attempt in self.attempts if isinstance(attempt, Call)]


def parse_turn(text: str, thinking: bool = False) -> Turn:
    """Read a finished turn. `thinking` says that the prompt opened the reasoning. A call in reasoning is not made."""
    if _HARMONY_HEADER.match(text):
        return _parse_harmony(text)
    blocks: list[tuple[int, int, list[Attempt]]] = []
    position, may_be_untagged = 0, not thinking
    while mark := (may_be_untagged and _UNTAGGED_JSON.match(text, position)) or _MARK.search(text, position):
        kind, position = mark.lastgroup, mark.end()
        may_be_untagged = kind == "closes"
        if kind == "closes" and not thinking:
            blocks.clear()  # The reasoning had no opening tag, so it began with the turn.
        if kind in ("opens", "closes"):
            thinking = kind == "opens"
            continue
        attempts, end = _read(text, mark)
        if thinking:
            position = end or position  # A tag inside a whole call's argument does not end the reasoning.
        else:
            position = end or _end_of_broken(text, position)
            blocks.append((mark.start(), position, attempts))
    content = text
    for start, end, attempts in reversed(blocks):
        if all(isinstance(attempt, Call) for attempt in attempts):
            content = content[:start] + content[end:]
    return Turn(content.strip(), [attempt for _, _, attempts in blocks for attempt in attempts])


def open_thought(text: str, closing: str = "") -> str:
    """The tag that would close the reasoning in which `text` ends, if it does. `closing` is that for its start."""
    for tag in re.findall(f"{THOUGHT_OPENS}|{THOUGHT_CLOSES}", text):
        closing = _THOUGHT_TAGS.get(tag, "")
    return closing


def without_thought(text: str) -> str:
    """What follows the reasoning, whose opening tag a server's template may have written itself."""
    return re.split(THOUGHT_OPENS, re.split(THOUGHT_CLOSES, text)[-1])[0].strip()


def holds_call(text: str) -> bool:
    """Whether a server's tool parser should have found a call in this: a sound one, or one in an unknown style."""
    turn = parse_turn(text)
    is_broken = any(attempt not in (_UNKNOWN_STYLE, _NOT_A_CALL) for attempt in turn.attempts)
    return bool(turn.calls or (not is_broken and _CALL_LIKE.search(without_thought(text))))


def _read(text: str, mark: re.Match[str]) -> tuple[list[Attempt], int | None]:
    if mark.lastgroup == "unknown":
        return [_UNKNOWN_STYLE], None
    if mark.lastgroup == "empty":  # No argument has begun, so the next tag is not inside one.
        return [_NOT_A_CALL], mark.end()
    reader = _STYLES[mark.lastgroup][1] if mark.lastgroup else _read_objects
    return reader(text, mark)


def _end_of_broken(text: str, start: int) -> int:
    """A call that stands inside a broken one may be part of its argument, so it is not made, nor any after it."""
    body, close, _ = text[start:].partition("</tool_call>")
    return len(text) if _MARK.search(body) else start + len(body) + len(close)


def _parse_harmony(text: str) -> Turn:
    """gpt-oss writes messages on channels. A call is one with a recipient, and it ends the turn."""
    said: list[str] = []
    position = 0
    while header := _HARMONY_HEADER.match(text, position):
        body, ended, _ = text[header.end() :].partition("<|end|>")
        position = header.end() + len(body) + len(ended)
        if recipient := _RECIPIENT.search(header["header"]):
            attempts, end = _read_arguments(recipient[1], text, header.end())
            if end and not text[end:].strip():
                return Turn("".join(said) if isinstance(attempts[0], Call) else text, attempts)
            if not text[position:].strip():
                return Turn(text, [_UNKNOWN_STYLE] if end else attempts)
        said.append(f"<think>{body}</think>" if "analysis" in header["header"] else body)
    return Turn("".join([*said, text[position:]]), [])
