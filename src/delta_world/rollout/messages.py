"""Chat messages: how we write them, and how we read those that other tools store."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from delta_world.core.environment import SYSTEM_PROMPT, Call
from delta_world.core.rollout import Message
from delta_world.rollout.parsing import Malformed

_ERROR = re.compile(r"^Error: (.*)", re.MULTILINE)
_NOT_RUN = Malformed("").reply
_ROLES = {"developer": "system", "human": "user", "function": "tool", "ipython": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")


def opening_messages(prompt: str, system: str = SYSTEM_PROMPT) -> list[Message]:
    return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]


def assistant_message(content: str, calls: Sequence[Call]) -> Message:
    message: Message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {"type": "function", "function": {"name": call.tool, "arguments": call.arguments}} for call in calls
        ]
    return message


def tool_message(text: str) -> Message:
    return {"role": "tool", "content": text}


def calls_of(message: Message) -> list[Call]:
    return [Call(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", ())]


def calls_with_outputs(messages: Sequence[Message]) -> Iterator[tuple[Call, str]]:
    """Each call that was run, except `submit`, with its output. That is empty for one in the turn of a `submit`."""
    for index, message in enumerate(messages):
        calls = takewhile(lambda call: call.tool != "submit", calls_of(message))
        replies = takewhile(lambda reply: reply["role"] == "tool", messages[index + 1 :])
        outputs = (reply["content"] for reply in replies if not reply["content"].startswith(_NOT_RUN))
        for call in calls:
            yield call, next(outputs, "")


def error_in(output: str) -> str | None:
    """The first line of a call's error, which may follow what the call printed."""
    return found[1] if (found := _ERROR.search(output)) else None


@dataclass(frozen=True)
class StoredCall:
    """A tool call as a file or an API gave it, unchecked."""

    id: Any
    name: Any
    arguments: Any
    """An object, or the JSON text of one, if it is well formed."""


@dataclass(frozen=True)
class StoredMessage:
    """A message in OpenAI's, Anthropic's or Hugging Face's form, without its thinking."""

    role: str
    text: str
    calls: tuple[StoredCall, ...] = ()
    answers: Any = None
    """The id of the call that a tool's result is for."""


def read_message(stored: Any) -> Iterator[StoredMessage]:
    """Anthropic's form holds several tool results in one message. Raises `ValueError` with what is wrong."""
    if not isinstance(stored, dict) or not isinstance(stored.get("role"), str):
        raise ValueError("a message has no `role`")
    role, content = stored["role"].strip().lower(), stored.get("content")
    role = _ROLES.get(role, role)
    parts = content if isinstance(content, list) else []
    results, uses = ([part for part in parts if _type(part) == name] for name in ("tool_result", "tool_use"))
    for result in results:
        yield StoredMessage("tool", _text(result.get("content"), "tool"), answers=result.get("tool_use_id"))
    if results or uses:
        content = [part for part in parts if _type(part) not in ("tool_result", "tool_use")]
    if content or not results:
        calls = [
            *_listed_calls(stored),
            *(StoredCall(use.get("id"), use.get("name"), use.get("input")) for use in uses),
        ]
        yield StoredMessage(role, _text(content, role), tuple(calls), stored.get("tool_call_id"))


def _listed_calls(stored: dict[str, Any]) -> Iterator[StoredCall]:
    entries = stored.get("tool_calls") or ([stored["function_call"]] if stored.get("function_call") else [])
    if not isinstance(entries, list):
        raise ValueError("a message's `tool_calls` are no list")
    for entry in entries:
        function = (entry.get("function") or entry) if isinstance(entry, dict) else None
        if not isinstance(function, dict) or "name" not in function:
            raise ValueError("a tool call has no `function` with a `name`")
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            # A file that went through Arrow may give each call the other tools' arguments too, as nulls.
            arguments = {name: value for name, value in arguments.items() if value is not None}
        yield StoredCall(entry.get("id"), function["name"], arguments)


def _text(content: Any, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    listed: list[Any] = content if isinstance(content, list) else [None]
    parts = [part for part in listed if _type(part) not in _THINKING_PARTS]
    texts = [part.get("text") if _type(part) in _TEXT_PARTS else part for part in parts]
    if all(isinstance(text, str) for text in texts):
        return "".join(texts)
    if role == "tool" and not any(map(_type, parts)):  # A result that was stored as data.
        return json.dumps(content, ensure_ascii=False)
    raise ValueError("a message's `content` is not text")


def _type(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None
