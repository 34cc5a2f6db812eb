"""The time of one Python call. Waiting for a core, or for a busy Spark server, does not use it up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delta_world.workspace.connection import Connection

_MOST_WAITING = 20
"""Waiting is forgiven up to this many times the limit, since the code's own threads can cause it."""


class Budget:
    def __init__(self, pid: int, seconds: float) -> None:
        self._statistics = Path(f"/proc/{pid}/schedstat")
        self._end = time.monotonic() + seconds
        self._waited_before = self._waited()
        self._most_waiting = _MOST_WAITING * seconds

    def left(self) -> float:
        waited = min(max(self._waited() - self._waited_before, 0), self._most_waiting)
        return self._end + waited - time.monotonic()

    @contextmanager
    def on_spark(self, connection: Connection) -> Iterator[float]:
        """Gives the time left. The work inside costs what the server charges for it, and our checks of it."""

        def uncharged() -> float:
            return time.monotonic() - connection.charged_s - time.thread_time()

        before = uncharged()
        try:
            yield self.left()
        finally:
            self._end += uncharged() - before

    def _waited(self) -> float:
        """How long the kernel has stood ready to run without a core, where the system tells."""
        try:
            return int(self._statistics.read_text().split()[1]) / 1e9
        except OSError:
            return 0
