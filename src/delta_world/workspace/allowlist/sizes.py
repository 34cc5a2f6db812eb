"""Refuse a value that would not fit in the server's heap, where its size can be read off the plan."""

import math
import operator
import re
from collections.abc import Callable

from delta_world.workspace.allowlist.allowed import not_allowed
from delta_world.workspace.allowlist.parsing import Node
from delta_world.workspace.final_state import StatementError

MAX_LENGTH = 1_000_000
MAX_PARTITIONS = 256
MAX_RANGE = 10_000_000
MIN_FILE_BYTES = 16 * 2**10

_LENGTH_AT = {"array_insert": 1, "lpad": 1, "randstr": 0, "rpad": 1, "space": 0}
_REPEATS = ("repeat", "array_repeat")
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("add", "+"), operator.add),
    **dict.fromkeys(("subtract", "-"), operator.sub),
    **dict.fromkeys(("multiply", "*"), operator.mul),
    **dict.fromkeys(("pow", "power"), math.pow),
}
_CASTS = ("cast", "int", "bigint")
_DEPTH = 8


def check_size(node: Node) -> None:
    name, arguments = _call(node)
    if node.kind == "UnresolvedFunction" and _length(node, _DEPTH) > MAX_LENGTH:
        raise StatementError(f"[VALUE_TOO_LARGE] {name} would make a value of over {MAX_LENGTH} characters or items.")
    if node.kind == "UnresolvedHint":
        arguments = node["parameters"]
    elif node.kind == "UnresolvedTableValuedFunction" and node["name"][-1].lower() == "range":
        bounds, arguments = [_number(bound, _DEPTH) for bound in node["functionArgs"][:3]], node["functionArgs"][3:]
        check_range(*([0, *bounds] if len(bounds) == 1 else bounds))
    else:
        return
    for argument in arguments:
        check_partitions(_number(argument, _DEPTH) or 0)


def check_range(start: float | None = None, stop: float | None = None, step: float | None = 1) -> None:
    if _steps(start, stop, step) > MAX_RANGE:
        raise StatementError(f"[VALUE_TOO_LARGE] A range may hold at most {MAX_RANGE} rows.")


def check_partitions(count: float) -> None:
    if count > MAX_PARTITIONS:
        raise StatementError(f"[VALUE_TOO_LARGE] A query may ask for at most {MAX_PARTITIONS} partitions.")


def check_value(key: str, value: str) -> None:
    """The value of a setting or a property, where it decides how many tasks Spark makes. The key is in lower case."""
    # Java reads a number with a sign, and in any script's digits.
    found = re.fullmatch(r"[+-]?(\d+)([kmgtp]?)i?b?", value.lower().strip("".join(map(chr, range(33)))))
    number = float(found[1]) * 1024 ** " kmgtp".index(found[2] or " ") if found else None
    if number is not None and key.endswith("partitions"):
        check_partitions(number)
    elif number is not None and key.endswith(("maxfilesize", "targetfilesize")) and number < MIN_FILE_BYTES:
        raise not_allowed(f"A file size under {MIN_FILE_BYTES} bytes")


def _call(node: Node) -> tuple[str, list[Node]]:
    if node.kind == "UnresolvedFunction":
        return node["nameParts"][-1].lower(), node["arguments"]
    return node.kind.lower(), [
        node[key] for key in ("left", "right", "child") if isinstance(node.fields.get(key), Node)
    ]


def _length(node: Node, depth: int) -> float:
    """How long its value is at least, as far as constants tell."""
    name, arguments = _call(node)
    if node.kind == "Literal":
        return len(str(node["value"]))
    if not depth or not arguments:
        return 1
    numbers = [_number(argument, _DEPTH) for argument in arguments[:3]]
    if name in _REPEATS and len(arguments) == 2:
        return max(_length(arguments[0], depth - 1), 1) * (numbers[1] or 1)
    if _LENGTH_AT.get(name, len(numbers)) < len(numbers):
        return abs(numbers[_LENGTH_AT[name]] or 1)
    if name == "sequence" and len(numbers) > 1:
        return _steps(*numbers)
    if name in ("format_string", "printf") and arguments[0].kind == "Literal":
        return sum(map(float, re.findall(r"%[^%a-zA-Z]*?(\d+)[a-zA-Z]", str(arguments[0]["value"]))))
    return 1


def _steps(start: float | None, stop: float | None, step: float | None = 1) -> float:
    return 1 if start is None or stop is None or not step else abs((stop - start) / step)


def _number(node: Node, depth: int) -> float | None:
    name, arguments = _call(node)
    try:
        if node.kind == "Literal":
            return float(node["value"])
        if depth and (name in _CASTS or name in _ARITHMETIC):
            numbers = [_number(argument, depth - 1) for argument in arguments[:2]]
            return numbers[0] if name in _CASTS else _ARITHMETIC[name](*numbers)  # type: ignore[arg-type]
    except (TypeError, ValueError, IndexError, OverflowError):
        pass  # It is no constant number.
    return None
