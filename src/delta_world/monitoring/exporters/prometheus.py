"""The trainer's Prometheus exporter: the latest value of every signal, the charted ones by step, and the findings.

Each process is one `attempt` at a run, and shows the run's whole past. So the last scrape of the newest attempt holds
all that a dashboard needs, however fast the steps were and however often the run was resumed.
"""

import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from threading import Lock

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.catalog import points
from delta_world.monitoring.exporter import Finding, RunState, read_findings
from delta_world.monitoring.exporters._courier import HURRIED_CLOSE_S
from delta_world.monitoring.exporters._curves import Curves, curve_metric
from delta_world.monitoring.exporters._endpoint import Endpoint
from delta_world.monitoring.exporters._run import past, run_name
from delta_world.monitoring.guard import repeat_after
from delta_world.monitoring.signal import PREFIX, Point, Source

_Sample = tuple[str, str, dict[str, str], float]
"""A metric's name and help, and one series' labels and value."""

_HELP = {
    "attempt_start_time_seconds": "When this process took the run up, in Unix time.",
    "planned_steps": "Steps that the run is to do in all.",
    "run_state": "1 for what the run is doing, or for how it ended.",
    "guard_finding_step": "The step of a rule's latest finding.",
    "guard_finding_active": "1 if this attempt made that finding, until the guard could have repeated it.",
}


def open_exporter(settings: Settings, folder: RunFolder, progress: Progress) -> "Exporter | None":
    port = settings.sinks.prometheus_port
    return None if port is None else Exporter(settings, folder, progress, port)


class Exporter:
    def __init__(self, settings: Settings, folder: RunFolder, progress: Progress, port: int) -> None:
        self._settings = settings
        self._progress = progress
        self._labels = {"run": run_name(settings, folder), "arm": settings.arm, "attempt": secrets.token_hex(4)}
        self._started = time.time()
        self._lock = Lock()
        self._state = RunState.STARTING
        self._step = 0
        self._latest: dict[Source, list[Point]] = {}
        self._curves: dict[str, Curves] = {source: Curves(settings.train.steps) for source in ("step", "evaluation")}
        self._curves_page: bytes | None = None
        self._findings = {_subject(finding): (finding.step, False) for finding in read_findings(folder)}
        """Each one's step, and whether this attempt made it."""
        for source, figures in past(folder):
            self._record(source, figures)
        host = settings.sinks.prometheus_host
        try:
            self._endpoint = Endpoint(host, port, self._page, settings.sinks.prometheus_wait_s)
        except OSError as error:
            raise InfrastructureError(
                f"cannot listen on {host}, port {port} ({error.strerror}); set another sinks.prometheus_port or host"
            ) from error
        progress.line(f"Prometheus can scrape the run {self._labels['run']} at {self._endpoint.url}")

    def step(self, figures: Record, groups: Groups) -> None:
        self._record("step", figures)

    def evaluation(self, figures: Record) -> None:
        self._record("evaluation", figures)

    def live(self, figures: Record) -> None:
        self._record("live", figures)

    def finding(self, finding: Finding) -> None:
        with self._lock:
            self._findings[_subject(finding)] = (finding.step, True)

    def state(self, state: RunState) -> None:
        self._state = state

    def close(self) -> None:
        with self._lock:
            for curves in self._curves.values():
                curves.flush()
            self._curves_page = None
        wait_s = self._settings.sinks.prometheus_wait_s
        if self._state is RunState.INTERRUPTED:
            wait_s = min(wait_s, HURRIED_CLOSE_S)
        if wait_s and (self._endpoint.scraped or self._settings.sinks.prometheus_expected):
            self._progress.line(f"Waiting up to {wait_s:g} s for Prometheus to take the last figures")
            if not self._endpoint.wait_for_scrapes(wait_s):
                self._progress.line("warning: no scrape came, so Prometheus lacks the last figures.")
        self._endpoint.close()

    def _record(self, source: Source, figures: Record) -> None:
        with self._lock:
            self._latest[source] = list(points(figures, source))
            if source in self._curves:
                self._step = max(self._step, figures["step"])
                self._curves[source].add(figures["step"], self._latest[source])
                self._curves_page = None

    def _page(self) -> bytes:
        """The curves are nearly all of it, and are written once a step however many scrapes there are."""
        with self._lock:
            if self._curves_page is None:
                self._curves_page = self._text(
                    (curve_metric(signal), f"By step: {signal.help}", labels, value)
                    for curves in self._curves.values()
                    for signal, labels, value in curves.points
                )
            latest = [(p.signal.metric, p.signal.help, p.labels, p.value) for ps in self._latest.values() for p in ps]
            own = [(PREFIX + name, _HELP[name], labels, value) for name, labels, value in self._own_figures()]
            return self._text(own + latest) + self._curves_page

    def _own_figures(self) -> Iterator[tuple[str, dict[str, str], float]]:
        yield "attempt_start_time_seconds", {}, self._started
        yield "planned_steps", {}, self._settings.train.steps
        for state in RunState:
            yield "run_state", {"state": state.value}, state is self._state
        for (rule, level, subject), (step, is_ours) in self._findings.items():
            labels = {"rule": rule, "level": level, "subject": subject}
            yield "guard_finding_step", labels, step
            yield "guard_finding_active", labels, is_ours and self._step - step <= repeat_after(rule)

    def _text(self, samples: Iterable[_Sample]) -> bytes:
        metrics: dict[str, Metric] = {}
        for name, meaning, labels, value in samples:
            if name not in metrics:
                metrics[name] = Metric(name, meaning, "gauge")
            metrics[name].add_sample(name, {**self._labels, **labels}, value)
        return generate_latest(_Collected(metrics.values()))


@dataclass(frozen=True)
class _Collected:
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _subject(finding: Finding) -> tuple[str, str, str]:
    return finding.rule, finding.level, finding.subject
