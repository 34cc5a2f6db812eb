"""The one renderer of tool results, for training and evaluation alike."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from delta_world.workspace.clock import NO_CLOCK, Clock
from delta_world.workspace.dialect import SPARK_CATALOG
from delta_world.workspace.fixture import CATALOG

MAX_TOKENS = 800

SCRATCH_PREFIX = "delta-world-scratch-"
"""Every path of the server's passes through a folder whose name starts so."""

# The workspace knows no tokenizer. This counts a token for each digit, each mark and up to six letters.
_TOKEN = re.compile(r"[^\W\d_]{1,6}|\S|\n| {8}")

_LONGEST_LINE = 16 * MAX_TOKENS
_PATH = re.compile(rf"(file:/*)?(/[^/\n'\"`|,:]{{1,255}}){{0,24}}?/{SCRATCH_PREFIX}[^\s'\"`,)\]}}]*(?<![.:;])")
_SERVER_DETAILS = (
    (re.compile(r"\bpart-\d{5}-[\w.-]+\.parquet"), "<PATH>"),
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "<ID>"),
    (re.compile(r"(\wTimeMs['\"]?\s*[:=|]\s*['\"]?)\d+"), r"\1<MS>"),
    (re.compile(r"(?<=[\w)`])#\d+L?"), ""),
    (re.compile(r"\b(org\.apache\.[\w.]{1,200})(\$[\w$/]{0,200})?@[0-9a-f]+\b"), r"\1@<ID>"),
    (re.compile(r"\b(plan_id=|TID |stage )\d+"), r"\1<ID>"),
    (re.compile(rf"\b{SPARK_CATALOG}\b"), CATALOG),
)
# A stack trace, or the logical plan that Spark appends to an analysis error.
_ERROR_TAIL = re.compile(r"\n\s+at [\w$.]+\(.*|\n\s*(JVM|Driver) stacktrace.*|(?<=\d);\n['A-Z].*", re.DOTALL)


def render_table(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], *, ordered: bool, describes: bool, clock: Clock = NO_CLOCK
) -> str:
    """A header and `a | b` rows. `describes` says that the cells may be the server's own ids and names."""
    if not columns:
        return "OK"
    if len(columns) == len(rows) == 1 and isinstance(text := rows[0][0], str) and "\n" in text:
        rows, ordered = [[line] for line in text.rstrip().split("\n")], True  # A plan, or a table's definition.
    if not ordered:
        rows = sorted(rows, key=lambda row: tuple(map(_sort_key, row)))
    lines, omitted = _masked(rows, lambda row: _mask(" | ".join(map(_cell, row)), describes, clock))
    header = _clip(_mask(" | ".join(columns), describes, clock), MAX_TOKENS // 2)
    return "\n".join([header, *_fit(lines or ["(no rows)"], omitted, MAX_TOKENS - count_tokens(header), "rows")])


def render_text(text: str, clock: Clock = NO_CLOCK) -> str:
    """What Python printed."""
    lines, omitted = _masked(text.rstrip().split("\n"), lambda line: _mask(line, True, clock))
    return "\n".join(_fit(lines, omitted, MAX_TOKENS, "lines")) or "OK"


def render_error(message: str, clock: Clock = NO_CLOCK) -> str:
    """An error's class and message, with no stack trace."""
    return render_text(f"Error: {_ERROR_TAIL.sub('', message.strip())}", clock)


def count_tokens(text: str) -> int:
    return sum(1 for _ in _TOKEN.finditer(text))


def _masked(items: Sequence[Any], line_of: Callable[[Any], str]) -> tuple[list[str], int]:
    """The lines of as many items, from each end, as could be shown, and a count of the rest."""
    omitted = max(0, len(items) - 2 * MAX_TOKENS)
    return [*map(line_of, [*items[:MAX_TOKENS], *items[-MAX_TOKENS:]] if omitted else items)], omitted


def _cell(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float() if math.isfinite(value):
            # The order of a sum moves the last digits.
            return repr(float(f"{value:.15g}"))
        case str():
            return value.replace("\n", "\\n")
        case bytes():
            return "0x" + value.hex()
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.replace(tzinfo=None).isoformat(" ")
        case list() | tuple():
            return f"[{', '.join(map(_cell, value))}]"
        case dict():
            return "{" + ", ".join(f"{_cell(key)}: {_cell(item)}" for key, item in value.items()) + "}"
    return str(value)


def _sort_key(value: Any) -> tuple[int, Any]:
    if value is None:
        return 0, 0
    if isinstance(value, int | float | Decimal) and value == value:
        return 1, value
    return 2, _cell(value)


def _mask(line: str, describes: bool, clock: Clock) -> str:
    text = line[:_LONGEST_LINE]
    if SCRATCH_PREFIX in text:
        text = _PATH.sub("<PATH>", text)
    text = clock.mask(text)
    for pattern, replacement in _SERVER_DETAILS if describes else ():
        text = pattern.sub(replacement, text)
    return text


def _fit(lines: list[str], omitted: int, budget: int, unit: str) -> list[str]:
    """All the lines if they fit, or else the first and the last around a count of the rest."""
    if not omitted and _take(lines, budget) == lines:
        return lines
    budget -= 24  # For the count, and the marks on clipped lines.
    if len(lines) == 1:
        return [_clip(lines[0], budget)]
    head = _take(lines[:-1], budget // 2) or [_clip(lines[0], budget // 2)]
    tail = _take(lines[: len(head) - 1 : -1], budget // 2)[::-1] or [_clip(lines[-1], budget // 2)]
    omitted += len(lines) - len(head) - len(tail)
    return [*head, f"... {omitted} {unit} omitted ...", *tail] if omitted else head + tail


def _take(lines: list[str], budget: int) -> list[str]:
    for index, line in enumerate(lines):
        budget -= count_tokens(line) + 1
        if budget < 0:
            return lines[:index]
    return lines


def _clip(line: str, budget: int) -> str:
    for count, token in enumerate(_TOKEN.finditer(line)):
        if count == budget:
            return line[: token.start()] + "..."
    return line
