"""The pool of episode services."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import parts

SERVICE = "delta_world_service_"

_FILTERS = ("namespace", "job", "instance")


def dashboard() -> Dashboard:
    board = parts.board("pool", "pool", "Does the pool keep the GPUs fed?", "6h")
    for label in _FILTERS:
        board.with_variable(parts.variable(label, f"{SERVICE}ready", several=True))
    for title, unit, about, queries in _charts():
        board.with_panel(parts.by_time(title, about, queries, unit))
    return board


def _charts() -> list[tuple[str, str, str, dict[str, str]]]:
    lookups, hits = _rate("cache_lookups_total", "kind"), _rate("cache_lookups_total", "kind", 'result="hit"')
    calls = _rate("request_duration_seconds_bucket", "le", 'route="call"')
    return [
        (
            "Services",
            "number",
            "Healthy: all are ready. One is not while it replaces its Spark server or shuts down.",
            {"ready": f"sum({_now('ready')})", "running": f"count({_now('ready')})"},
        ),
        (
            "Open episodes, as a share of each service's limit",
            "share",
            "Healthy: about even, and under 100%. A full service turns episodes away.",
            {"{{instance}}": f"{_now('open_episodes')} / {_now('max_episodes')}"},
        ),
        (
            "Busy workers",
            "share",
            "Healthy: under about 80%. Near 100% through a rollout, calls queue and the GPU waits: add services.",
            {"{{instance}}": f"{_rate('work_seconds_total', 'instance')} / sum by (instance) ({_now('workers')})"},
        ),
        (
            "Episodes a second, by how they were freed",
            "number",
            "Healthy: all finished. Failed ones are our errors, and expired ones were left open by a client that died.",
            {"{{end}}": _rate("episodes_total", "end")},
        ),
        (
            "Cache hit rate",
            "share",
            "Healthy: rising as groups and arms repeat calls. Python, and SQL that depends on time, always miss.",
            {"{{kind}}": f"{hits} / {lookups}"},
        ),
        (
            "Time of a tool call",
            "seconds",
            "Healthy: milliseconds for a hit, and a few seconds for a miss. It includes the wait for a worker.",
            {name: f"histogram_quantile({q}, {calls})" for name, q in {"median": 0.5, "95th percentile": 0.95}.items()},
        ),
        (
            "Workers busy, by phase",
            "number",
            "Healthy: setup falls as tasks come round again. Setup also replays states that were dropped.",
            {"{{phase}}": _rate("work_seconds_total", "phase")},
        ),
        (
            "Requests a second, by status",
            "number",
            "Healthy: 2xx, which the agent's own mistakes are too. 429 is a full service, and 5xx a failure of ours.",
            {"{{status}}": _rate("requests_total", "status")},
        ),
        (
            "Spark restarts since the service started",
            "number",
            "Healthy: 0. A server is replaced when it dies or hangs, most often for lack of memory.",
            {"{{instance}}": _now("spark_restarts_total")},
        ),
        (
            "Memory",
            "bytes",
            "Healthy: level once warm. Spark's follows workspace.heap_mb. Python kernels come on top.",
            {"{{instance}} {{process}}": _now("resident_memory_bytes")},
        ),
        (
            "Cores in use",
            "number",
            "Healthy: under the cores that a service has. At that limit, more workers do not help.",
            {"{{instance}}": _rate("cpu_seconds_total", "instance")},
        ),
        (
            "Trainers' episodes waiting on tools",
            "number",
            "Healthy: fewer than are generating. It shows every run that this Prometheus scrapes.",
            {"{{run}}": "max by (run) (delta_world_waiting_episodes)"},
        ),
    ]


def _now(name: str, *only: str) -> str:
    matchers = [f'{label}=~"${label}"' for label in _FILTERS]
    return f"{SERVICE}{name}{{{', '.join([*matchers, *only])}}}"


def _rate(name: str, by: str, *only: str) -> str:
    return f"sum by ({by}) (rate({_now(name, *only)}[$__rate_interval]))"
