"""Episode files: JSON lines, each a verified episode in the usual `messages` form."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from delta_world.core.environment import Call
from delta_world.core.errors import UserError
from delta_world.core.formats import Record, unstamped
from delta_world.core.rollout import Message
from delta_world.core.settings.warm_start import SOLVER
from delta_world.core.tools import SQL_TOOLS, TOOLS
from delta_world.environment import CATALOG
from delta_world.rollout.call_styles import Malformed, read_call
from delta_world.rollout.message_forms import Said, read_message
from delta_world.rollout.messages import assistant_message

IMPORTED = "imported"
"""The family and the kind of an episode that is of none of our tasks. Its id is `train/imported/NUMBER`."""

_FOLLOWERS = {
    "system": ("user",),
    "user": ("assistant",),
    "assistant": ("tool", "user"),
    "tool": ("tool", "assistant", "user"),
}


def episode_record(task: str, teacher: str, messages: list[Message], *, without_run_python: bool = False) -> Record:
    """One line of an episode file, short of its version."""
    kind = IMPORTED if re.fullmatch(rf"train/{IMPORTED}/[0-9]{{1,18}}", task) else CATALOG.kind_of(task)
    family = task.split("/")[1]
    tools = SQL_TOOLS if without_run_python else TOOLS
    return {"task": task, "family": family, "kind": kind, "teacher": teacher, "messages": messages, "tools": tools}


def is_in_order(roles: list[str]) -> bool:
    in_order = all(later in _FOLLOWERS.get(earlier, ()) for earlier, later in pairwise(roles))
    return in_order and roles[:1] == ["system"] and roles[-1] == "assistant"


def read_episodes(path: Path) -> list[Record]:
    """A file's episodes, as `episode_record` makes them. The first line that is damaged is named in a refusal."""
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise UserError(f"Cannot read the episode file {path}: {error.strerror}.") from None
    return [_read_line(line, f"Line {number} of {path}") for number, line in enumerate(lines, 1) if line.strip()]


def _read_line(line: bytes, source: str) -> Record:
    advice = "Mend or delete that line; the file is unchanged."
    try:
        stored = json.loads(line)
        json.dumps(stored, ensure_ascii=False).encode()  # An escaped lone surrogate is not text.
    except (ValueError, RecursionError):
        raise UserError(f"{source} is damaged: it is not valid JSON. {advice}") from None
    record = unstamped(stored, source)
    try:
        if not isinstance(record.get("task"), str):
            raise ValueError("it has no `task`")
        teacher, messages = str(record.get("teacher") or SOLVER), _messages(record.get("messages"))
        return episode_record(record["task"], teacher, messages, without_run_python=record.get("tools") == SQL_TOOLS)
    except (UserError, ValueError) as fault:
        raise UserError(f"{source} is damaged: {str(fault).rstrip('.')}. {advice}") from None


def runnable_calls(said: Said) -> list[Call]:
    """Raises `ValueError` for a call that the environment would not run."""
    calls = []
    for stored in said.calls:
        call = read_call(stored.name, stored.arguments)
        if isinstance(call, Malformed):
            raise ValueError(f"it holds a call that cannot be run. {call.fault.rstrip('.')}")
        calls.append(call)
    return calls


def _messages(stored: Any) -> list[Message]:
    if not isinstance(stored, list):
        raise ValueError("it has no list of `messages`")
    said = [one for message in stored for one in read_message(message)]
    if not is_in_order([one.role for one in said]) or any(a.calls and b.role != "tool" for a, b in pairwise(said)):
        raise ValueError("its roles are not system, user, then assistant and tool by turns, with the assistant last")
    return [
        assistant_message(one.text, runnable_calls(one))
        if one.role == "assistant"
        else {"role": one.role, "content": one.text}
        for one in said
    ]
