"""The version that everything stored carries."""

from pathlib import Path
from typing import Any

from delta_world.core.errors import Refusal

FORMAT = 1


def stamped(record: dict[str, Any]) -> dict[str, Any]:
    """The record as it is stored."""
    return {"format": FORMAT, **record}


def unstamped(record: Any, source: Path) -> dict[str, Any]:
    """A stored record without its version. A version that this release does not know is refused."""
    if not isinstance(record, dict) or "format" not in record:
        raise Refusal(f"{source} was not written by delta-world: it has no `format`.")
    if str(record["format"]) != str(FORMAT):
        raise Refusal(f"{source} has format {record['format']}, and this release reads only format {FORMAT}.")
    return {key: value for key, value in record.items() if key != "format"}
