"""Carries calls to one sink on a thread of its own, and turns whatever goes wrong there into a warning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from typing import Any

from delta_world.core.progress import Progress
from delta_world.monitoring.exporter import Exporter

CLOSE_S = 70
HURRIED_CLOSE_S = 5
"""After a signal, the process itself has only ten seconds."""

_MOST_WAITING = {"live": 1, "step": 100}
"""A step holds its rollouts in memory while it waits. The other calls are small and few, and are never dropped."""


class Courier:
    def __init__(self, name: str, progress: Progress) -> None:
        self._name = name
        self._progress = progress
        self._calls: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
        self._warned: set[object] = set()

    def open(self, open_exporter: Callable[..., Exporter | None], *arguments: Any) -> bool:
        """Whether there is a sink to send to."""
        sink = None
        with self._warning_on_failure():
            sink = open_exporter(*arguments)
        if sink is not None:
            self._thread = Thread(target=self._deliver, args=[sink], name=f"{self._name} sink", daemon=True)
            self._thread.start()
        return sink is not None

    def send(self, method: str, *arguments: Any) -> None:
        if method not in _MOST_WAITING or self._calls.qsize() < _MOST_WAITING[method]:
            self._calls.put((method, arguments))
        elif method == "step":
            self._warn_once("behind", "is too far behind, and misses steps. The run goes on.")

    def wait(self, seconds: float) -> None:
        self._thread.join(max(seconds, 0))
        if self._thread.is_alive():
            self._warn_once("late", "did not finish in time, and may lack the last figures.")

    def _deliver(self, sink: Exporter) -> None:
        method = None
        while method != "close":
            method, arguments = self._calls.get()
            with self._warning_on_failure():
                getattr(sink, method)(*arguments)

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # W&B's client calls `sys.exit` when its helper has died.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            self._warn_once(type(error), f"failed: {cause}. The run goes on.")

    def _warn_once(self, kind: object, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._progress.line(f"warning: the {self._name} sink {text}")
