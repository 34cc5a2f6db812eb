"""Where a run's metrics go, besides its folder. No exporter can slow a run down or stop it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, Self

from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.exporters.base import CLOSE_S, HURRIED_CLOSE_S, Exporter
from delta_world.monitoring.exporters.events import EventsExporter
from delta_world.monitoring.exporters.prometheus import PrometheusExporter
from delta_world.monitoring.exporters.wandb import WandbExporter
from delta_world.monitoring.findings import Finding
from delta_world.monitoring.usage import RunState

_MOST_WAITING = {"live": 1, "step": 100}
"""A step holds its rollouts in memory while it waits. The other calls are small and few, and are never dropped."""


def open_exporters(settings: Settings, folder: RunFolder, progress: Progress) -> "Exporters":
    """Every exporter that is turned on."""
    openers: dict[str, Callable[[], Exporter]] = {}
    if settings.kubernetes.events:
        openers["events"] = EventsExporter
    if (port := settings.sinks.prometheus_port) is not None:
        openers["prometheus"] = lambda: PrometheusExporter(settings, folder, progress, port)
    if settings.sinks.wandb != "off":
        openers["wandb"] = lambda: WandbExporter(settings, folder, progress)
    return Exporters(openers, progress, max(CLOSE_S, settings.sinks.prometheus_wait_s))


class Exporters(Exporter):
    """Queues each call for every exporter, and turns its failures into warnings. Any thread may call it."""

    def __init__(self, openers: Mapping[str, Callable[[], Exporter]], progress: Progress, close_s: float) -> None:
        self._progress = progress
        self._close_s = close_s
        self._state: RunState | None = None
        self._warned: set[tuple[str, object]] = set()
        self._queues: dict[str, SimpleQueue[tuple[str, tuple[Any, ...]]]] = {}
        self._threads: dict[str, Thread] = {}
        for name, opener in openers.items():
            with self._warning_on_failure(name):
                exporter = opener()
                self._queues[name] = SimpleQueue()
                self._threads[name] = Thread(target=self._deliver, args=[name, exporter], name=name, daemon=True)
                self._threads[name].start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error and self._state is None:  # The run ended before it had begun to say what it was doing.
            self.state(RunState.FAILED if isinstance(error, Exception) else RunState.INTERRUPTED)
        self.close()

    def step(self, metrics: Record, groups: Groups) -> None:
        self._send("step", metrics, groups)

    def evaluation(self, metrics: Record) -> None:
        self._send("evaluation", metrics)

    def finding(self, finding: Finding) -> None:
        self._send("finding", finding)

    def live(self, metrics: Record) -> None:
        self._send("live", metrics)

    def state(self, state: RunState) -> None:
        self._state = state
        self._send("state", state)

    def close(self) -> None:
        """The only call that waits. All exporters have the same deadline."""
        self._send("close")
        threads, self._threads = self._threads, {}
        deadline = monotonic() + 1 + (HURRIED_CLOSE_S if self._state is RunState.INTERRUPTED else self._close_s)
        for name, thread in threads.items():
            thread.join(max(deadline - monotonic(), 0))
            if thread.is_alive():
                self._warn_once(name, "late", "did not finish in time, and may lack the last metrics.")

    def _send(self, method: str, *arguments: Any) -> None:
        for name, queue in self._queues.items():
            if method not in _MOST_WAITING or queue.qsize() < _MOST_WAITING[method]:
                queue.put((method, arguments))
            elif method == "step":
                self._warn_once(name, "behind", "is too far behind, and misses steps. The run goes on.")

    def _deliver(self, name: str, exporter: Exporter) -> None:
        method = None
        while method != "close":
            method, arguments = self._queues[name].get()
            with self._warning_on_failure(name):
                getattr(exporter, method)(*arguments)

    @contextmanager
    def _warning_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # W&B's client calls `sys.exit` when its child process has died.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            self._warn_once(name, type(error), f"failed: {cause}. The run goes on.")

    def _warn_once(self, name: str, kind: object, text: str) -> None:
        if (name, kind) not in self._warned:
            self._warned.add((name, kind))
            self._progress.line(f"warning: the {name} exporter {text}")
