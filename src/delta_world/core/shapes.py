"""Checks that a stored record has the fields that its reader needs."""

import sys
from dataclasses import dataclass
from typing import Any

Shape = Any
"""A type; `[shape]` for a list; `{"key": shape}` for an object, where `"key?"` may be absent and `"*"` stands for
every key; a tuple for any one of its members; or a set of the values allowed. A `float` is any finite number, and
an `int` is a count."""

_NAMES = {str: "text", int: "a count", float: "a number", bool: "true or false", list: "a list"}


@dataclass(frozen=True)
class NotEmpty:
    """A list with something in it, or a count above 0."""

    shape: Shape


def misfit(value: Any, shape: Shape, key: str = "") -> str | None:
    """The first thing about a value that is not as its shape says, in words."""
    if isinstance(shape, NotEmpty):
        return misfit(value, shape.shape, key) or (None if value else f"`{key}` is {value}")
    if isinstance(shape, tuple):
        return None if any(not misfit(value, one) for one in shape) else misfit(value, shape[0], key)
    if isinstance(shape, list) and isinstance(value, list):
        return next(filter(None, (misfit(item, shape[0], f"{key}[{i}]") for i, item in enumerate(value))), None)
    if isinstance(shape, dict) and isinstance(value, dict):
        for marked, inner in shape.items():
            for name in value if marked == "*" else [marked.removesuffix("?")]:
                place = f"{key}.{name}" if key else name
                if name not in value and not marked.endswith("?"):
                    return f"it has no `{place}`"
                if name in value and (fault := misfit(value[name], inner, place)):
                    return fault
        return None
    if isinstance(shape, set):
        return None if value in list(shape) else f"`{key}` is none of {', '.join(sorted(map(str, shape)))}"
    kind = type(shape) if isinstance(shape, list | dict) else shape
    return None if _is_of(value, kind) else f"`{key}` is not {_NAMES.get(kind, 'an object')}"


def _is_of(value: Any, kind: type | None) -> bool:
    if kind is None:
        return value is None
    if kind is int:
        return type(value) is int and 0 <= value < 2**63
    if kind is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    return isinstance(value, kind)
