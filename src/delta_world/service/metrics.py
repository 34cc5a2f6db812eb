"""What a service shows at `/metrics`."""

from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge

Phase = Literal["setup", "calls", "verification"]


class ServiceMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        prefix = "delta_world_service_"
        self.open_episodes = Gauge(prefix + "open_episodes", "Episodes open now.", registry=registry)
        self.episodes = Counter(prefix + "episodes", "Episodes, by how they were freed.", ["end"], registry=registry)
        self.lookups = Counter(
            prefix + "cache_lookups",
            "Statements and verdicts, by whether the cache had them.",
            ["kind", "result"],
            registry=registry,
        )
        self.work_seconds = Counter(
            prefix + "work_seconds", "Time that workers were busy, by phase.", ["phase"], registry=registry
        )
        self.restarts = Counter(prefix + "spark_restarts", "Times the Spark server was replaced.", registry=registry)
