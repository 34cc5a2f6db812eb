"""Chat messages as other tools store them (OpenAI's, old and new, Anthropic's, Hugging Face's), read into one form."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_ROLES = {"developer": "system", "human": "user", "function": "tool", "ipython": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")


@dataclass(frozen=True)
class StoredCall:
    id: Any
    name: Any
    arguments: Any
    """An object, or the JSON text of one, if it is well formed."""


@dataclass(frozen=True)
class Said:
    """One message. Thinking is left out."""

    role: str
    text: str
    calls: tuple[StoredCall, ...] = ()
    answers: Any = None
    """The id of the call that a tool's result is for."""


def read_message(stored: Any) -> Iterator[Said]:
    """Anthropic's form holds several tool results in one message. Raises `ValueError` with what is wrong."""
    if not isinstance(stored, dict) or not isinstance(stored.get("role"), str):
        raise ValueError("a message has no `role`")
    role, content = stored["role"].strip().lower(), stored.get("content")
    role = _ROLES.get(role, role)
    parts = content if isinstance(content, list) else []
    results, uses = ([part for part in parts if _type(part) == name] for name in ("tool_result", "tool_use"))
    for result in results:
        yield Said("tool", _text(result.get("content"), "tool"), answers=result.get("tool_use_id"))
    if results or uses:
        content = [part for part in parts if _type(part) not in ("tool_result", "tool_use")]
    if content or not results:
        calls = [
            *_listed_calls(stored),
            *(StoredCall(use.get("id"), use.get("name"), use.get("input")) for use in uses),
        ]
        yield Said(role, _text(content, role), tuple(calls), stored.get("tool_call_id"))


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
