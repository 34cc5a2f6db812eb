"""Splits an assistant's turn into its reasoning, its words and its tool calls."""

import re
from dataclasses import dataclass

from delta_world.core.environment import Call
from delta_world.core.tools import ARGUMENT_OF
from delta_world.rollout.call_styles import (
    NOT_A_CALL,
    STYLES,
    UNKNOWN_STYLE,
    Attempt,
    Malformed,
    format_call,
    read_arguments,
    read_call,
    read_objects,
)

__all__ = [
    "Malformed",
    "Turn",
    "format_call",
    "holds_call",
    "open_thought",
    "parse_turn",
    "read_call",
    "without_thought",
]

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
            *(f"(?P<{name}>{opening})" for name, (opening, _) in STYLES.items()),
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
    is_broken = any(attempt not in (UNKNOWN_STYLE, NOT_A_CALL) for attempt in turn.attempts)
    return bool(turn.calls or (not is_broken and _CALL_LIKE.search(without_thought(text))))


def _read(text: str, mark: re.Match[str]) -> tuple[list[Attempt], int | None]:
    if mark.lastgroup == "unknown":
        return [UNKNOWN_STYLE], None
    if mark.lastgroup == "empty":  # No argument has begun, so the next tag is not inside one.
        return [NOT_A_CALL], mark.end()
    reader = STYLES[mark.lastgroup][1] if mark.lastgroup else read_objects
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
            attempts, end = read_arguments(recipient[1], text, header.end())
            if end and not text[end:].strip():
                return Turn("".join(said) if isinstance(attempts[0], Call) else text, attempts)
            if not text[position:].strip():
                return Turn(text, [UNKNOWN_STYLE] if end else attempts)
        said.append(f"<think>{body}</think>" if "analysis" in header["header"] else body)
    return Turn("".join([*said, text[position:]]), [])
