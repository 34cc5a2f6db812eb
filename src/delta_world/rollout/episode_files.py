"""SFT data as JSON lines: our own episode files and rollouts, and `messages` files from other tools."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from delta_world.core.environment import SQL_TOOLS, TOOLS, Call
from delta_world.core.errors import UserError
from delta_world.core.formats import Record, unstamped
from delta_world.core.json_lines import json_lines
from delta_world.core.rollout import Message, Role
from delta_world.core.settings.training import SOLVER
from delta_world.environment import CATALOG, is_edited
from delta_world.rollout.messages import SYSTEM_PROMPT, StoredCall, StoredMessage, assistant_message, read_message
from delta_world.rollout.parsing import Malformed, read_call

IMPORTED = "imported"
"""The family and the kind of an episode that is of none of our tasks. Its id is `train/imported/NUMBER`."""

_FOLLOWERS = {"system": ("user",), "user": ("assistant",), "assistant": ("tool", "user"), "tool": ("assistant", "user")}


def episode_record(
    task: str, teacher: str, messages: list[Message], *, without_run_python: bool = False, task_digest: Any = None
) -> Record:
    """One line of an episode file, without its `format`. `task_digest` is as a `Rollout` has it."""
    kind = IMPORTED if re.fullmatch(rf"train/{IMPORTED}/[0-9]{{1,18}}", task) else CATALOG.kind_of(task)
    family = task.split("/")[1]
    tools = SQL_TOOLS if without_run_python else TOOLS
    record = {"task": task, "family": family, "kind": kind, "teacher": teacher, "messages": messages, "tools": tools}
    return record | ({"task_digest": task_digest} if task_digest else {})


def of_present_tasks(episodes: Iterable[Record]) -> list[Record]:
    """Without those of a user's own family that has been edited since they were verified."""
    return [episode for episode in episodes if not is_edited(episode["family"], episode.get("task_digest"))]


def read_episodes(path: Path) -> list[Record]:
    """An episode file of ours, as `episode_record`s. Raises `UserError` for its first damaged line."""
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise UserError(f"Cannot read the episode file {path}: {error.strerror}.") from None
    return [_own_episode(line, f"Line {number} of {path}") for number, line in enumerate(lines, 1) if line.strip()]


def read_dataset(files: Sequence[Path]) -> tuple[list[Record], int]:
    """The episodes that passed in files of any tool, as `episode_record`s, and the number that did not."""
    episodes: list[Record] = []
    failed = 0
    for path in files:
        for number, line in json_lines(path):
            source = f"Line {number} of {path}"
            if not isinstance(line, dict):
                raise UserError(f"{source} is not a JSON object. The file must have one a line, each with `messages`.")
            is_ours = str(line.get("format")).isdigit()  # Other tools name a chat format there.
            record = unstamped(line, source) if is_ours else line
            try:
                if _passed(record):
                    episodes.append(_any_episode(record, len(episodes), is_ours=is_ours))
                else:
                    failed += 1
            except (UserError, ValueError) as fault:
                raise UserError(f"{source} cannot be learned from: {str(fault).rstrip('.')}.") from None
    return episodes, failed


def _own_episode(line: bytes, source: str) -> Record:
    advice = "Mend or delete that line; the file is unchanged."
    try:
        record = unstamped(json.loads(line), source)
    except (ValueError, RecursionError):
        raise UserError(f"{source} is damaged: it is not valid JSON. {advice}") from None
    try:
        if not isinstance(record.get("task"), str):
            raise ValueError("it has no `task`")
        messages = _chat_messages(_read_messages(record.get("messages")), may_end_empty=True)
        teacher = str(record.get("teacher") or SOLVER)
        is_sql, digest = record.get("tools") == SQL_TOOLS, record.get("task_digest")
        return episode_record(record["task"], teacher, messages, without_run_python=is_sql, task_digest=digest)
    except (UserError, ValueError) as fault:
        raise UserError(f"{source} is damaged: {str(fault).rstrip('.')}. {advice}") from None


def _passed(record: Record) -> bool:
    """A line with no `reward` is taken to have passed. A null one is of an episode that was never judged."""
    try:
        reward = float(record.get("reward", 1) or 0)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("its `reward` is not a number") from None
    has_malformed_call = isinstance(record.get("roles"), list) and Role.HARNESS in record["roles"]
    return reward >= 1 and record.get("corrupted") is not True and not has_malformed_call


def _any_episode(record: Record, number: int, *, is_ours: bool) -> Record:
    named = (str(record.get(key)).strip() for key in ("task", "task_id"))
    ours = [task for task in named if task.count("/") == 2 and task.split("/")[0].lower() in CATALOG.SPLITS]
    if held_out := [task for task in ours if not task.lower().startswith("train/")]:
        raise ValueError(f"it is of {held_out[0]}, which is held out. SFT uses the train split only")
    is_taught = is_ours and "reward" not in record and bool(ours)
    messages = _chat_messages(_conversation(record), may_end_empty=is_taught)
    teacher = str(record.get("teacher") or (SOLVER if is_taught else IMPORTED))
    task = ours[0] if ours else f"train/{IMPORTED}/{number}"
    is_sql = record.get("tools") == SQL_TOOLS or record.get("without_run_python") is True
    return episode_record(task, teacher, messages, without_run_python=is_sql, task_digest=record.get("task_digest"))


def _conversation(record: Record) -> list[StoredMessage]:
    """From the system prompt to the assistant's last turn, since nothing is learned from what follows that."""
    stored = record.get("messages")
    if isinstance(stored, str) and stored.lstrip().startswith("["):  # As a table's column holds them.
        try:
            stored = json.loads(stored)
        except (ValueError, RecursionError):
            raise ValueError("its `messages` are text that is not valid JSON") from None
    if stored is None and all(isinstance(record.get(key), list) for key in ("prompt", "completion")):
        stored = record["prompt"] + record["completion"]
    messages = _read_messages(stored)
    if not messages or messages[0].role != "system":
        messages[:0] = read_message({"role": "system", "content": record.get("system") or SYSTEM_PROMPT})
    while messages[-1].role in ("tool", "user"):
        messages.pop()
    return messages


def _read_messages(stored: Any) -> list[StoredMessage]:
    if not isinstance(stored, list):
        raise ValueError("it has no list of `messages`")
    messages = [one for message in stored for one in read_message(message)]
    if any(message.get("weight") == 0 for message in stored):
        raise ValueError("a message has `weight` 0, and every turn of the assistant's would be learned")
    return messages


def _chat_messages(stored: list[StoredMessage], *, may_end_empty: bool) -> list[Message]:
    """A checked conversation in our own form. An API teacher may pass a task and then end it with an empty reply."""
    turns = [(role, list(own)) for role, own in groupby(stored, key=lambda one: one.role)]
    roles = [role for role, _ in turns]
    in_order = all(later in _FOLLOWERS.get(earlier, ()) for earlier, later in pairwise(roles))
    if not in_order or roles[:1] != ["system"] or roles[-1] != "assistant":
        raise ValueError(
            "its roles are not system, user, then assistant and tool by turns, with the assistant last"
            f" (they are {', '.join(roles[:8])}{', ...' * (len(roles) > 8)})"
        )
    messages = list(_merged(turns, may_end_empty=may_end_empty))
    try:
        json.dumps(messages, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not text") from None
    return messages


def _merged(turns: list[tuple[str, list[StoredMessage]]], *, may_end_empty: bool) -> Iterator[Message]:
    """Messages in a row from one speaker become one, and results are put in the order of their calls."""
    waiting: list[Any] = []
    for number, (role, own) in enumerate(turns, 1):
        results = own if role == "tool" else []
        if len(results) != len(waiting):
            raise ValueError(f"a turn with {len(waiting)} tool call(s) is followed by {len(results)} result(s)")
        if all(result.answers is not None and result.answers in waiting for result in results):
            results.sort(key=lambda result: waiting.index(result.answers))
        yield from ({"role": "tool", "content": result.text} for result in results)
        text = "\n\n".join(one.text for one in own if one.text)
        calls = [call for one in own for call in one.calls]
        waiting = [call.id for call in calls]
        if role == "assistant":
            if not (text.strip() or calls or (may_end_empty and number == len(turns))):
                raise ValueError("a turn of the assistant's has no `content`, `tool_calls` or `function_call`")
            yield assistant_message(text, [_runnable(call) for call in calls])
        elif role != "tool":
            yield {"role": role, "content": text}


def _runnable(stored: StoredCall) -> Call:
    call = read_call(stored.name, stored.arguments)
    if isinstance(call, Malformed):
        raise ValueError(f"it holds a call that cannot be run. {call.fault}")
    return call
