"""Which text of a tool's output has to be predicted, and is not just layout or a copy. No tokenizer is involved."""

import re
from collections.abc import Iterator, Sequence

from delta_world.core.rollout import Message
from delta_world.rollout.messages import calls_of

Span = tuple[int, int]
"""The start and the end of some characters."""

_WORD = re.compile(r"<(?:TS|MS|ID|PATH)>|\d+\.\d+|\w+")
_SHORTEST_COPY = 4
"""A shorter word, such as `OK` or a small count, comes again by chance."""


def tool_outputs(messages: Sequence[Message]) -> Iterator[tuple[str, list[Span]]]:
    """Each tool output of an episode, with its predictable spans."""
    seen: set[str] = set()
    tools: list[str] = []
    for message in messages:
        text = message["content"] or ""
        if message["role"] == "tool":
            is_table = bool(tools) and tools.pop(0) == "run_sql" and not text.startswith("Error")
            yield text, _new_words(text, text.find("\n") + 1 if is_table else 0, seen)
            continue
        calls = calls_of(message)
        tools = [call.tool for call in calls]
        for written in (text, *(str(value) for call in calls for value in call.arguments.values())):
            seen.update(_WORD.findall(written))


def _new_words(text: str, header_end: int, seen: set[str]) -> list[Span]:
    spans = []
    for match in _WORD.finditer(text):
        word = match[0]
        copied = len(word) >= _SHORTEST_COPY and word in seen
        if match.start() >= header_end and not word.startswith("<") and not copied:
            spans.append(match.span())
        seen.add(word)
    return spans
