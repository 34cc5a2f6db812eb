"""Episode files: JSON lines, each a verified episode in the usual `messages` form."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from delta_world.agent.messages import assistant_message
from delta_world.agent.parsing import Malformed, read_call
from delta_world.core.errors import Refusal
from delta_world.core.formats import Record, unstamped
from delta_world.core.rollout import Message
from delta_world.core.settings.warm_start import SOLVER
from delta_world.core.tools import TOOLS
from delta_world.tasks import kind_of

_FOLLOWERS = {"system": ("user",), "user": ("assistant",), "assistant": ("tool",), "tool": ("tool", "assistant")}


def episode_record(task: str, teacher: str, messages: list[Message]) -> Record:
    """One line of an episode file, short of its version."""
    kind = kind_of(task)
    family = task.split("/")[1]
    return {"task": task, "family": family, "kind": kind, "teacher": teacher, "messages": messages, "tools": TOOLS}


def read_episodes(path: Path) -> list[Record]:
    """A file's episodes, as `episode_record` makes them. The first line that is damaged is named in a refusal."""
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise Refusal(f"Cannot read the episode file {path}: {error.strerror}.") from None
    return [_read_line(line, f"Line {number} of {path}") for number, line in enumerate(lines, 1) if line.strip()]


def _read_line(line: bytes, source: str) -> Record:
    advice = "Mend or delete that line; the file is unchanged."
    try:
        stored = json.loads(line)
        json.dumps(stored, ensure_ascii=False).encode()  # An escaped lone surrogate is not text.
    except (ValueError, RecursionError):
        raise Refusal(f"{source} is damaged: it is not valid JSON. {advice}") from None
    record = unstamped(stored, source)
    try:
        if not isinstance(record.get("task"), str):
            raise Refusal("it has no `task`.")
        return episode_record(record["task"], str(record.get("teacher") or SOLVER), _messages(record.get("messages")))
    except Refusal as fault:
        raise Refusal(f"{source} is damaged: {fault} {advice}") from None


def _messages(stored: Any) -> list[Message]:
    if not isinstance(stored, list) or not all(isinstance(message, dict) for message in stored):
        raise Refusal("it has no list of `messages`.")
    roles = [str(message.get("role")) for message in stored]
    in_order = all(later in _FOLLOWERS.get(earlier, ()) for earlier, later in pairwise(roles))
    if not in_order or roles[:1] != ["system"] or roles[-1] != "assistant":
        raise Refusal("its roles are not system, user, then assistant and tool by turns, with the assistant last.")
    return [_message(message) for message in stored]


def _message(stored: Message) -> Message:
    content, listed = stored.get("content") or "", stored.get("tool_calls") or []
    if not isinstance(content, str) or not isinstance(listed, list):
        raise Refusal("a message's `content` is not text, or its `tool_calls` are no list.")
    if stored["role"] != "assistant":
        return {"role": stored["role"], "content": content}
    calls = []
    for entry in listed:
        function = entry.get("function") if isinstance(entry, dict) else None
        if not isinstance(function, dict):
            raise Refusal("a tool call has no `function`.")
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            # A file that went through Arrow may give each call the other tools' arguments too, as nulls.
            arguments = {name: value for name, value in arguments.items() if value is not None}
        call = read_call(function.get("name"), arguments)
        if isinstance(call, Malformed):
            raise Refusal(f"it holds a call that cannot be run. {call.fault}")
        calls.append(call)
    return assistant_message(content, calls)
