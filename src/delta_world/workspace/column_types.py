"""Column types in SQL and in a Delta log, and the one Python form of their values."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from delta_world.core.errors import UserError

DeltaType = str | dict[str, Any]

_SCALARS = {"INT": "integer", "BIGINT": "long", "SMALLINT": "short", "TINYINT": "byte"} | {
    name: name.lower() for name in ("FLOAT", "DOUBLE", "STRING", "BINARY", "BOOLEAN", "DATE", "TIMESTAMP")
}
_SQL_NAMES = {delta: sql for sql, delta in _SCALARS.items()}


class Record(dict[Any, Any]):
    """A STRUCT's or a MAP's value. It can be hashed, so that rows can be counted, and must not be changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Value = str | bytes | int | float | bool | Decimal | date | datetime | Record | tuple[Any, ...] | None
"""An ARRAY is a tuple, and a TIMESTAMP is in UTC with no zone."""


def frozen(value: Any) -> Value:
    """From what Arrow gives."""
    match value:
        case dict():
            return Record({key: frozen(item) for key, item in value.items()})
        case list():
            return tuple(map(frozen, value))
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
    return value


def delta_type(sql: str) -> DeltaType:
    """From a type as `sql_type` writes it."""
    if sql in _SCALARS:
        return _SCALARS[sql]
    if (decimal := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", sql)) and int(decimal[2]) <= int(decimal[1]) <= 38:
        return sql.lower()
    kind, _, inside = sql.removesuffix(">").partition("<")
    match kind, _split(inside) if sql.endswith(">") else []:
        case "ARRAY", [element]:
            return {"type": "array", "elementType": delta_type(element), "containsNull": True}
        case "MAP", [key, value]:
            types = {"keyType": delta_type(key), "valueType": delta_type(value)}
            return {"type": "map", **types, "valueContainsNull": True}
        case "STRUCT", [_, *_] as parts if all(re.match(r"[^:]+:", part) for part in parts):
            fields = [{"name": name, "type": delta_type(own)} for name, own in (part.split(":", 1) for part in parts)]
            return {"type": "struct", "fields": [field | {"nullable": True, "metadata": {}} for field in fields]}
    raise UserError(
        f"A fixture cannot have the type {sql!r}. The types are {', '.join(_SCALARS)}, DECIMAL(p,s), ARRAY<T>,"
        " MAP<K,V> and STRUCT<name:T,...>, in capitals and without spaces."
    )


def sql_type(delta: DeltaType) -> str:
    if isinstance(delta, str):
        return _SQL_NAMES.get(delta, delta.upper())
    if delta["type"] == "array":
        return f"ARRAY<{sql_type(delta['elementType'])}>"
    if delta["type"] == "map":
        return f"MAP<{sql_type(delta['keyType'])},{sql_type(delta['valueType'])}>"
    return "STRUCT<" + ",".join(f"{field['name']}:{sql_type(field['type'])}" for field in delta["fields"]) + ">"


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts
