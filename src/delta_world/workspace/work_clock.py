"""Time limits that a busy machine does not use up."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_TICK_S = 0.1


@dataclass(eq=False)
class Allowance:
    left_s: float
    cancel: Callable[[], object]

    @property
    def spent(self) -> bool:
        return self.left_s <= 0


class WorkClock:
    """Charges each running statement an equal share of the server's processor time, and never more than real time.

    A statement alone on an idle machine is charged real time. One that waits for a core is not charged for the wait.
    """

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._running: set[Allowance] = set()
        threading.Thread(target=self._tick_while_alive, daemon=True).start()

    @contextmanager
    def allow(self, seconds: float, cancel: Callable[[], object]) -> Iterator[Allowance]:
        """Call `cancel` once the work inside has been charged `seconds`."""
        allowance = Allowance(seconds, cancel)
        self._running.add(allowance)
        try:
            yield allowance
        finally:
            self._running.discard(allowance)

    def _tick_while_alive(self) -> None:
        with suppress(psutil.Error):
            before = self._read()
            while self._process.is_running():
                time.sleep(_TICK_S)
                now, running = self._read(), self._running.copy()
                for allowance in running:
                    allowance.left_s -= min(now[0] - before[0], (now[1] - before[1]) / len(running))
                    if allowance.spent:
                        allowance.cancel()
                before = now

    def _read(self) -> tuple[float, float]:
        times = self._process.cpu_times()
        return time.monotonic(), times.user + times.system
