"""The trainer's Prometheus exporter: the latest value of every metric, the charted ones by step, and the findings.

Each process is one `attempt` at a run, and shows the run's whole past. So the last scrape of the newest attempt holds
all that a dashboard needs, however fast the steps were and however often the run was resumed.
"""

import secrets
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from math import ceil
from socketserver import ThreadingTCPServer
from threading import Condition, Lock, Thread
from time import monotonic, time
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric as MetricFamily

from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.catalog import METRICS, PREFIX, Metric, Point, Source, points
from delta_world.monitoring.exporters.base import HURRIED_CLOSE_S, Exporter, past, run_name
from delta_world.monitoring.findings import Finding, read_findings
from delta_world.monitoring.guard import RULES
from delta_world.monitoring.panels import GUIDE_PANEL, PANELS
from delta_world.monitoring.usage import RunState

_Sample = tuple[str, str, dict[str, str], float]
"""A metric's name and help, and one series' labels and value."""

_HELP = {
    "attempt_start_time_seconds": "When this process took the run up, in Unix time.",
    "planned_steps": "Steps that the run is to do in all.",
    "run_state": "1 for what the run is doing, or for how it ended.",
    "guard_finding_step": "The step of a rule's latest finding.",
    "guard_finding_active": "1 if this attempt made that finding, until the guard could have repeated it.",
}

_MOST_POINTS = 100
"""Besides the run's first step and its last."""

_CHARTED = {metric for panel in (*PANELS, GUIDE_PANEL) for metric in panel.metrics} | {METRICS["window_family_reward"]}
_SPIKY = (
    *("max_seq_mult_prob_error", "corrupted_rollouts", "gen_kl_error", "max_logprob_gap_nats"),
    *("environment_errors", "retries"),
)
"""Thinning must not hide a spike, so a point of these is the largest value since the point before."""

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"


class PrometheusExporter(Exporter):
    def __init__(self, settings: Settings, folder: RunFolder, progress: Progress, port: int) -> None:
        self._settings = settings
        self._progress = progress
        self._labels = {"run": run_name(settings, folder), "arm": settings.arm, "attempt": secrets.token_hex(4)}
        self._started = time()
        self._lock = Lock()
        self._state = RunState.STARTING
        self._step = 0
        self._latest: dict[Source, list[Point]] = {}
        self._curves: dict[str, _Curves] = {source: _Curves(settings.train.steps) for source in ("step", "evaluation")}
        self._curves_page: bytes | None = None
        self._findings = {_subject(finding): (finding.step, False) for finding in read_findings(folder)}
        """Each one's step, and whether this attempt made it."""
        for source, metrics in past(folder):
            self._record(source, metrics)
        host = settings.sinks.prometheus_host
        try:
            self._endpoint = _Endpoint(host, port, self._page, settings.sinks.prometheus_wait_s)
        except OSError as error:
            raise InfrastructureError(
                f"cannot listen on {host}, port {port} ({error.strerror}); set another sinks.prometheus_port or host"
            ) from error
        progress.line(f"Prometheus can scrape the run {self._labels['run']} at {self._endpoint.url}")

    def step(self, metrics: Record, groups: Groups) -> None:
        self._record("step", metrics)

    def evaluation(self, metrics: Record) -> None:
        self._record("evaluation", metrics)

    def live(self, metrics: Record) -> None:
        self._record("live", metrics)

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
            self._progress.line(f"Waiting up to {wait_s:g} s for Prometheus to take the last metrics")
            if not self._endpoint.wait_for_scrapes(wait_s):
                self._progress.line("warning: no scrape came, so Prometheus lacks the last metrics.")
        self._endpoint.close()

    def _record(self, source: Source, metrics: Record) -> None:
        with self._lock:
            self._latest[source] = [point._replace(labels=point.full_labels) for point in points(metrics, source)]
            if source in self._curves:
                self._step = max(self._step, metrics["step"])
                self._curves[source].add(metrics["step"], self._latest[source])
                self._curves_page = None

    def _page(self) -> bytes:
        """The curves are nearly all of it, and are written once a step however many scrapes there are."""
        with self._lock:
            if self._curves_page is None:
                self._curves_page = self._text(
                    (curve_metric(metric), f"By step: {metric.help}", labels, value)
                    for curves in self._curves.values()
                    for metric, labels, value in curves.points
                )
            latest = [
                (metric.prometheus_name, metric.help, labels, value)
                for source in self._latest.values()
                for metric, labels, value in source
            ]
            own = [(PREFIX + name, _HELP[name], labels, value) for name, labels, value in self._own_metrics()]
            return self._text(own + latest) + self._curves_page

    def _own_metrics(self) -> Iterator[tuple[str, dict[str, str], float]]:
        yield "attempt_start_time_seconds", {}, self._started
        yield "planned_steps", {}, self._settings.train.steps
        for state in RunState:
            yield "run_state", {"state": state.value}, state is self._state
        for (rule, level, subject), (step, is_ours) in self._findings.items():
            labels = {"rule": rule, "level": level, "subject": subject}
            yield "guard_finding_step", labels, step
            yield "guard_finding_active", labels, is_ours and self._step - step <= RULES[rule].repeat_after

    def _text(self, samples: Iterable[_Sample]) -> bytes:
        families: dict[str, MetricFamily] = {}
        for name, meaning, labels, value in samples:
            if name not in families:
                families[name] = MetricFamily(name, meaning, "gauge")
            families[name].add_sample(name, {**self._labels, **labels}, value)
        return generate_latest(SimpleNamespace(collect=families.values))


def _subject(finding: Finding) -> tuple[str, str, str]:
    return finding.rule, finding.level, finding.subject


def curve_metric(metric: Metric) -> str:
    return f"{PREFIX}history_{metric.name}"


class _Curves:
    """The charted metrics of the steps, or of the evaluations, thinned to about `_MOST_POINTS` steps."""

    def __init__(self, steps: int) -> None:
        self.points: list[Point] = []
        """Each has the label `step`."""
        self._stride = max(ceil(steps / _MOST_POINTS), 1)
        self._shown_stretch = -1
        self._held: list[Point] = []

    def add(self, step: int, points: Iterable[Point]) -> None:
        peaks = {point.metric: point.value for point in self._held if point.metric.name in _SPIKY}
        self._held = [
            Point(metric, {**labels, "step": str(step)}, max(value, peaks.get(metric, value)))
            for metric, labels, value in points
            if metric in _CHARTED
        ]
        if step // self._stride > self._shown_stretch:
            self._shown_stretch = step // self._stride
            self.flush()

    def flush(self) -> None:
        """Show the latest step, whatever its number."""
        self.points += self._held
        self._held = []


@dataclass(frozen=True)
class _Visit:
    began: float
    regular: bool
    """It says that it is Prometheus, or it has been here before. Nobody waits for a single `curl`."""


class _Endpoint(ThreadingTCPServer):
    """A `/metrics` page that can wait until those who scrape it have seen its last values."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, page: Callable[[], bytes], longest_interval_s: float) -> None:
        self.address_family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__((str(address[0]), port), _Handler)
        self.page = page
        self._longest_interval_s = longest_interval_s
        self._visits: dict[tuple[str, str], _Visit] = {}
        self._visited = Condition()
        Thread(target=self.serve_forever, args=[0.2], name="metrics", daemon=True).start()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    @property
    def scraped(self) -> bool:
        with self._visited:
            return bool(self._scrapes())

    def note_visit(self, visitor: tuple[str, str], began: float, *, is_prometheus: bool) -> None:
        with self._visited:
            self._visits = self._recent_visits()
            self._visits[visitor] = _Visit(began, is_prometheus or visitor in self._visits)
            self._visited.notify_all()

    def wait_for_scrapes(self, seconds: float) -> bool:
        """Wait until each scraper, and at least one, has read the page as it is now. Gives whether any did."""
        now = monotonic()
        with self._visited:
            self._visited.wait_for(lambda: min(self._scrapes(), default=now) > now, seconds)
            return max(self._scrapes(), default=now) > now

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scraper that hangs up is no news for the run's log."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def _recent_visits(self) -> dict[tuple[str, str], _Visit]:
        oldest = monotonic() - self._longest_interval_s
        return {visitor: visit for visitor, visit in self._visits.items() if visit.began > oldest}

    def _scrapes(self) -> list[float]:
        return [visit.began for visit in self._recent_visits().values() if visit.regular]


class _Handler(BaseHTTPRequestHandler):
    server: _Endpoint
    timeout = 30

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(404, "The metrics are at /metrics")
            return
        began = monotonic()
        page = self.server.page()
        self.send_response(200)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)
        visitor = (self.client_address[0], self.headers.get("User-Agent", ""))
        self.server.note_visit(visitor, began, is_prometheus=_SCRAPER_HEADER in self.headers)

    def log_message(self, *_: Any) -> None:
        """Keep scrapes out of the run's log."""
