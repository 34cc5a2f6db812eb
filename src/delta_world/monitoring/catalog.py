"""Every signal. Each is defined once, in the `SIGNALS` of the file in `measures/` that computes it."""

from collections.abc import Iterator

from delta_world.core.formats import Record
from delta_world.monitoring.figures import MEASURES
from delta_world.monitoring.signal import PREFIX, Point, Signal, Source

__all__ = ["PREFIX", "SIGNALS", "Point", "Signal", "Source", "points"]

SIGNALS: dict[str, Signal] = {signal.name: signal for module in MEASURES for signal in module.SIGNALS}


def points(record: Record, source: Source) -> Iterator[Point]:
    """Every value in a line of `metrics.jsonl`, an evaluation, or the live figures."""
    for signal in SIGNALS.values():
        if signal.source == source:
            yield from signal.points(record)
