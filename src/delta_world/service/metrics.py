"""What a service shows at `/metrics`. Every label takes its values from a fixed list."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Literal, get_args

import psutil
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Phase = Literal["setup", "calls", "verification"]

_PREFIX = "delta_world_service_"
_ROUTES = ("open", "call", "finish", "delete")
_STATUSES = ("2xx", "4xx", "429", "5xx")
_BUCKETS_S = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class ServiceMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.ready = Gauge(_PREFIX + "ready", "1 while Spark runs and the service takes episodes.", registry=registry)
        self.open_episodes = Gauge(_PREFIX + "open_episodes", "Episodes open now.", registry=registry)
        self.max_episodes = Gauge(_PREFIX + "max_episodes", "Episodes that may be open at once.", registry=registry)
        self.workers = Gauge(_PREFIX + "workers", "Calls that may run on Spark at once.", registry=registry)
        self.episodes = self._counter(
            "episodes", "Episodes, by how they were freed.", end=("finished", "deleted", "expired", "failed")
        )
        self.lookups = self._counter(
            "cache_lookups",
            "Statements and verdicts, by whether the cache had them.",
            kind=("statement", "verdict"),
            result=("hit", "miss"),
        )
        self.work_seconds = self._counter(
            "work_seconds", "Time that workers were busy, by phase.", phase=get_args(Phase)
        )
        self.restarts = Counter(_PREFIX + "spark_restarts", "Times the Spark server was replaced.", registry=registry)
        self._requests = self._counter(
            "requests", "Requests about episodes, by route and status.", route=_ROUTES, status=_STATUSES
        )
        self._durations = Histogram(
            _PREFIX + "request_duration_seconds",
            "Time to answer a request, with its wait for a worker.",
            ["route"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        for route in _ROUTES:
            self._durations.labels(route)
        registry.register(_Processes())

    @web.middleware
    async def observe(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Count and time a request under the name of its route's handler."""
        started = time.perf_counter()
        response = await handler(request)
        if (route := getattr(request.match_info.handler, "__name__", None)) in _ROUTES:
            self._requests.labels(route, "429" if response.status == 429 else f"{response.status // 100}xx").inc()
            self._durations.labels(route).observe(time.perf_counter() - started)
        return response

    def _counter(self, name: str, meaning: str, **labels: tuple[str, ...]) -> Counter:
        """Every series starts at 0, or Prometheus would miss its first increase."""
        counter = Counter(_PREFIX + name, meaning, list(labels), registry=self.registry)
        for values in product(*labels.values()):
            counter.labels(*values)
        return counter


class _Processes(Collector):
    """What the service and its Spark server take from the machine."""

    def collect(self) -> Iterator[Metric]:
        memory = GaugeMetricFamily(_PREFIX + "resident_memory_bytes", "Resident memory.", labels=["process"])
        cpu = CounterMetricFamily(_PREFIX + "cpu_seconds", "User and system CPU time.", labels=["process"])
        for name, process in _processes().items():
            with suppress(psutil.Error):
                memory.add_metric([name], process.memory_info().rss)
                cpu.add_metric([name], sum(process.cpu_times()[:2]))
        yield from (memory, cpu)


def _processes() -> dict[str, psutil.Process]:
    found = {"service": psutil.Process()}
    for child in found["service"].children():
        with suppress(psutil.Error):
            if child.name() == "java":
                found["spark"] = child
    return found
