"""What a signal is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from delta_world.core.formats import Record

Source = Literal["step", "evaluation", "live"]

PREFIX = "delta_world_"


@dataclass(frozen=True)
class Signal:
    """One figure, under the same definition in every sink. In Prometheus each is a gauge."""

    key: str
    """Its path in a record. A part in braces stands for every key there, and is a label: `reward_by_kind.{kind}`."""
    name: str
    """Unique, and by Prometheus's rules."""
    help: str
    source: Source = "step"

    @property
    def metric(self) -> str:
        """Its full name in Prometheus."""
        return PREFIX + self.name

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(part[1:-1] for part in self.key.split(".") if part.startswith("{"))

    def points(self, record: Record) -> Iterator["Point"]:
        """Its values in a record. One that is null, or missing as in a run of an earlier release, gives no point."""
        for labels, value in _walk(record, self.key.split(".")):
            yield Point(self, labels, value)


class Point(NamedTuple):
    signal: Signal
    labels: dict[str, str]
    value: float


def _walk(node: Any, path: list[str]) -> Iterator[tuple[dict[str, str], float]]:
    if not path:
        if isinstance(node, int | float) and math.isfinite(node):
            yield {}, float(node)
    elif isinstance(node, dict) and path[0].startswith("{"):
        for key, child in node.items():
            yield from (({path[0][1:-1]: key, **labels}, value) for labels, value in _walk(child, path[1:]))
    elif isinstance(node, dict):
        yield from _walk(node.get(path[0]), path[1:])
