"""Made-up values, and the columns that fill a table out."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from delta_world.tasks.draw import Draw
from delta_world.workspace.column_types import DeltaType, Record, delta_type

Filler = str | list[str]
"""A column's type, or the strings that it holds."""

_COLOURS = "amber azure beige coral ivory jade lilac ochre olive pearl ruby sable teal umber"
_THINGS = "acorn birch cedar comet dune ember fern flint grove maple oasis pebble quartz reef"

COMMON: Mapping[str, Filler] = {
    "source_system": ["erp", "crm", "api"],
    "locale": ["en", "de", "pt"],
    "priority": ["low", "normal", "urgent"],
    "review_state": ["none", "open", "done"],
    "cost_centre": ["admin", "field", "digital"],
    "client_os": ["linux", "ios", "android"],
    "test_group": ["control", "variant"],
    "consent_basis": ["contract", "consent"],
    **dict.fromkeys(["is_test", "is_archived", "is_manual", "is_exported", "is_verified", "has_notes"], "BOOLEAN"),
    **dict.fromkeys(["retry_count", "schema_rev", "shard_no", "queue_depth", "latency_ms", "page_no"], "INT"),
    **dict.fromkeys(["trace_no", "session_no", "legacy_ref", "ledger_line"], "BIGINT"),
    **dict.fromkeys(["model_score", "sample_weight", "match_ratio"], "DOUBLE"),
    **dict.fromkeys(["campaign", "team_code", "workflow", "remark"], "STRING"),
    **dict.fromkeys(["audited_on", "closed_on"], "DATE"),
    "synced_at": "TIMESTAMP",
    "labels": "ARRAY<STRING>",
}
"""Columns that any table may have."""


def two_words(draw: Draw) -> str:
    return f"{draw.choice(_COLOURS.split())}-{draw.choice(_THINGS.split())}"


def money(draw: Draw, low: int = 5, high: int = 400) -> Decimal:
    return Decimal(draw.integer(100 * low, 100 * high)).scaleb(-2)


def moment(draw: Draw, day: date, first_hour: int = 6, last_hour: int = 21) -> datetime:
    return datetime.combine(day, time(draw.integer(first_hour, last_hour), draw.integer(0, 59)))


def fill(draw: Draw, filler: Filler, day: date) -> Any:
    """One in ten is NULL."""
    if not draw.integer(0, 9):
        return None
    return draw.choice(filler) if isinstance(filler, list) else _value(draw, delta_type(filler), day)


def _value(draw: Draw, kind: DeltaType, day: date) -> Any:
    match kind:
        case {"type": "array", "elementType": element}:
            return tuple(_value(draw, element, day) for _ in range(draw.integer(0, 2)))
        case {"type": "map", "keyType": key, "valueType": value}:
            return Record({_value(draw, key, day): _value(draw, value, day) for _ in range(draw.integer(1, 2))})
        case dict():
            return Record({field["name"]: _value(draw, field["type"], day) for field in kind["fields"]})
        case "string":
            return draw.choice(_THINGS.split())
        case "boolean":
            return bool(draw.integer(0, 1))
        case "integer" | "long":
            return draw.integer(1, 60)
        case "double":
            return draw.integer(0, 100) / 100
        case "date":
            return day + timedelta(days=draw.integer(1, 20))
        case "timestamp":
            return moment(draw, day)
    return money(draw, 0, 20)
