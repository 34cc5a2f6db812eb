"""Tell a time that came from the server's clock, which no two runs share, from one in the agent's data."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

TIME = re.compile(
    r"\b(?P<iso>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?)(Z|\+00:?00)?"
    r"|\b[A-Z][a-z]{2} (?P<java>[A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d UTC \d{4})"
)
_SLACK_S = 1
"""A time may be cut to whole seconds."""


@dataclass(frozen=True)
class Clock:
    """What one sandbox, and those that it was forked from, can have read from the clock."""

    spans: tuple[tuple[float, float], ...] = ()
    """When they were at work, in seconds since 1970."""
    typed: frozenset[float | None] = frozenset()
    """Times that the agent wrote out, which are data whenever they lie."""
    offsets: frozenset[int] = frozenset({0})
    """Of the time zones that a time may be shown in."""

    def since(self, start: float, text: str = "") -> "Clock":
        """After work from `start` until now, on this text of the agent's."""
        typed = self.typed.union(map(_seconds, TIME.finditer(text)))
        return replace(self, spans=(*self.spans, (start, time.time())), typed=typed)

    def at(self, moments: Iterable[float]) -> "Clock":
        return replace(self, spans=(*self.spans, *((moment, moment) for moment in set(moments))))

    def in_zone(self, offset_s: int) -> "Clock":
        return replace(self, offsets=self.offsets | {offset_s})

    def mask(self, text: str) -> str:
        return TIME.sub(lambda match: "<TS>" if self._gave(_seconds(match)) else match[0], text) if self.spans else text

    def _gave(self, shown: float | None) -> bool:
        if shown is None or shown in self.typed:
            return False
        moments = [shown - offset for offset in self.offsets]
        return any(start - _SLACK_S <= moment <= end + _SLACK_S for start, end in self.spans for moment in moments)


NO_CLOCK = Clock()


def _seconds(match: re.Match[str]) -> float | None:
    try:
        if match["java"]:
            return datetime.strptime(match["java"], "%b %d %H:%M:%S UTC %Y").replace(tzinfo=UTC).timestamp()
        return datetime.fromisoformat(match["iso"]).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
