"""The files that S0 learns from: our episode files and rollouts, and `messages` JSONL from other tools."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, unstamped
from delta_world.core.json_lines import json_lines
from delta_world.core.rollout import Message, Role
from delta_world.core.settings.warm_start import SOLVER
from delta_world.environment import CATALOG
from delta_world.rollout.episode_files import IMPORTED, episode_record, is_in_order, runnable_calls
from delta_world.rollout.message_forms import Said, read_message
from delta_world.rollout.messages import SYSTEM_PROMPT, assistant_message


@dataclass
class Dataset:
    episodes: list[Record] = field(default_factory=list)
    """As `episode_record` makes them."""
    failed: int = 0
    """How many more lines are of episodes that did not pass."""


def read_dataset(files: Sequence[Path]) -> Dataset:
    """The first line that cannot be learned from, though it passed, is named in a refusal."""
    dataset = Dataset()
    for path in files:
        for number, line in json_lines(path):
            source = f"Line {number} of {path}"
            if not isinstance(line, dict):
                raise UserError(f"{source} is not a JSON object. The file must have one a line, each with `messages`.")
            is_ours = str(line.get("format")).isdigit()  # Other tools name a chat format there.
            record = unstamped(line, source) if is_ours else line
            try:
                if _passed(record):
                    dataset.episodes.append(_episode(record, len(dataset.episodes), is_ours=is_ours))
                else:
                    dataset.failed += 1
            except (UserError, ValueError) as fault:
                raise UserError(f"{source} cannot be learned from: {str(fault).rstrip('.')}.") from None
    return dataset


def _passed(record: Record) -> bool:
    """A line with no `reward` is taken to have passed. A null one is of an episode that was never judged."""
    try:
        reward = float(record.get("reward", 1) or 0)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("its `reward` is not a number") from None
    has_malformed_call = isinstance(record.get("roles"), list) and Role.HARNESS in record["roles"]
    return reward >= 1 and record.get("corrupted") is not True and not has_malformed_call


def _episode(record: Record, number: int, *, is_ours: bool) -> Record:
    named = (str(record.get(key)).strip() for key in ("task", "task_id"))
    ours = [task for task in named if task.count("/") == 2 and task.split("/")[0].lower() in CATALOG.SPLITS]
    if held_out := [task for task in ours if not task.lower().startswith("train/")]:
        raise ValueError(f"it is of {held_out[0]}, which is held out. S0 learns from the train split only")
    is_taught = is_ours and "reward" not in record and bool(ours)
    messages = _messages(_conversation(record), may_end_in_silence=is_taught)
    try:
        json.dumps(messages, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds a lone surrogate, which is not text") from None
    teacher = str(record.get("teacher") or (SOLVER if is_taught else IMPORTED))
    return episode_record(ours[0] if ours else f"train/{IMPORTED}/{number}", teacher, messages)


def _conversation(record: Record) -> list[Said]:
    stored = record.get("messages")
    if isinstance(stored, str) and stored.lstrip().startswith("["):  # As a table's column holds them.
        try:
            stored = json.loads(stored)
        except (ValueError, RecursionError):
            raise ValueError("its `messages` are text that is not valid JSON") from None
    if stored is None and all(isinstance(record.get(key), list) for key in ("prompt", "completion")):
        stored = record["prompt"] + record["completion"]
    if not isinstance(stored, list):
        raise ValueError("it has no list of `messages`")
    said = [one for message in stored for one in read_message(message)]
    if any(message.get("weight") == 0 for message in stored):
        raise ValueError("a message has `weight` 0, and every turn of the assistant's would be learned")
    if not said or said[0].role != "system":
        said[:0] = read_message({"role": "system", "content": record.get("system") or SYSTEM_PROMPT})
    while said[-1].role in ("tool", "user"):  # Nothing is learned from what follows the assistant's last turn.
        said.pop()
    return said


def _messages(said: list[Said], *, may_end_in_silence: bool) -> list[Message]:
    turns = [(role, list(own)) for role, own in groupby(said, key=lambda one: one.role)]
    roles = [role for role, _ in turns]
    if not is_in_order(roles):
        raise ValueError(
            "its roles are not user, then assistant and tool by turns"
            f" (they are {', '.join(roles[:8])}{', ...' * (len(roles) > 8)})"
        )
    return list(_written(turns, may_end_in_silence=may_end_in_silence))


def _written(turns: list[tuple[str, list[Said]]], *, may_end_in_silence: bool) -> Iterator[Message]:
    """Messages in a row from one speaker become one turn, and results are put in the order of their calls."""
    waiting: list[Any] = []
    for number, (role, own) in enumerate(turns, 1):
        results = own if role == "tool" else []
        if len(results) != len(waiting):
            raise ValueError(f"a turn with {len(waiting)} tool call(s) is followed by {len(results)} result(s)")
        if all(result.answers is not None and result.answers in waiting for result in results):
            results.sort(key=lambda result: waiting.index(result.answers))
        yield from ({"role": "tool", "content": result.text} for result in results)
        calls = tuple(call for one in own for call in one.calls)
        turn = replace(own[0], text="\n\n".join(filter(None, (one.text for one in own))), calls=calls)
        waiting = [call.id for call in calls]
        if role == "assistant":
            # An API teacher may pass a task and then end it with a reply that has no words.
            if not (turn.text.strip() or calls or (may_end_in_silence and number == len(turns))):
                raise ValueError("a turn of the assistant's has no `content`, `tool_calls` or `function_call`")
            yield assistant_message(turn.text, runnable_calls(turn))
        elif role != "tool":
            yield {"role": role, "content": turn.text}
