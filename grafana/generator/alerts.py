"""Prometheus's alert rules. Those for the guard fire on its findings, so they follow each run's own thresholds."""

from typing import Any

from delta_world.core.settings.monitoring import GuardSettings
from delta_world.monitoring.catalog import PREFIX
from delta_world.monitoring.guard import RULES

from .pool import SERVICE
from .queries import STARTED, newest_attempt

Alert = dict[str, Any]

_ENDED_FOR = "12h"
"""How long an alert about a run's end lasts, unless the run is resumed. It must outlast a night."""
_WARNED_FOR = "15m"
"""How long a warning outlasts its trainer."""

_LIMITS = {
    "corruption": "max_corrupted_share",
    "gen_kl_error": "max_gen_kl_error",
    "environment_errors": "max_environment_error_share",
    "stall": "stall_s",
}
_NOT_RESUMED = f"and on (attempt) {newest_attempt('', _ENDED_FOR)}"


def groups() -> list[dict[str, Any]]:
    parts = {"guard": [_finding(rule) for rule in RULES], "trainer": _trainer(), "pool": _pool()}
    return [{"name": f"delta-world-{name}", "rules": rules} for name, rules in parts.items()]


def _finding(rule: str) -> Alert:
    stop, warn = (
        f'last_over_time({PREFIX}guard_finding_active{{rule="{rule}", level="{level}"}}[{span}])'
        for level, span in {"stop": _ENDED_FOR, "warn": _WARNED_FOR}.items()
    )
    setting = _LIMITS.get(rule)
    limit = f" Its limit is guard.{setting}, {getattr(GuardSettings(), setting):g} by default." if setting else ""
    check = RULES[rule].on_start or RULES[rule].on_step or RULES[rule].on_evaluation or RULES[rule].on_clock
    return _alert(
        rule.title().replace("_", ""),
        f"({stop} or {warn}) == 1 {_NOT_RESUMED}",
        _if_stop("critical", "warning"),
        f"The guard {_if_stop('stopped', 'warns of')} the run {{{{ $labels.run }}}}: {rule}"
        "{{ with $labels.subject }} ({{ . }}){{ end }}.",
        f"{check.__doc__}{limit} The run's log and report.html say what to try.",
    )


def _trainer() -> list[Alert]:
    def state(pattern: str, span: str) -> str:
        return f'last_over_time({PREFIX}run_state{{state=~"{pattern}"}}[{span}]) == 1'

    return [
        _alert(
            "RunFailed",
            f"{state('failed', _ENDED_FOR)} {_NOT_RESUMED}",
            "critical",
            "The run {{ $labels.run }} failed, and has not been resumed.",
            "The last line of its log names the cause.",
        ),
        _alert(
            "TrainerGone",
            f"{newest_attempt('', _ENDED_FOR)} unless on (attempt) {STARTED}"
            f" unless on (attempt) {state('finished|stopped|failed', _ENDED_FOR)}",
            "warning",
            "The trainer of the run {{ $labels.run }} went away before its end.",
            "It was interrupted, killed or evicted, or it no longer answers. Nothing has resumed the run.",
            lasting="15m",
        ),
    ]


def _pool() -> list[Alert]:
    share = GuardSettings().max_environment_error_share
    failed, freed = (f"sum without (end) (rate({SERVICE}episodes_total{only}[5m]))" for only in ('{end="failed"}', ""))
    return [
        _alert(
            "ServiceDown",
            f"{SERVICE}ready == 0 or (up == 0 and on (job, instance) last_over_time({SERVICE}ready[1h]))",
            "warning",
            "The episode service {{ $labels.instance }} takes no episodes.",
            "It does not answer, or its Spark server does not start. See its log and its memory.",
            lasting="5m",
        ),
        _alert(
            "ServiceFailing",
            f"{failed} / {freed} > {share:g}",
            "warning",
            "The episode service {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its episodes.",
            f"They are run again. The guard stops a run that loses over {share:.0%} of a step even so.",
            lasting="5m",
        ),
        _alert(
            "ServiceFull",
            f'rate({SERVICE}requests_total{{route="open", status="429"}}[5m]) > 0',
            "warning",
            "The episode service {{ $labels.instance }} keeps turning episodes away.",
            "GPUs wait meanwhile. Add services, or raise workspace.max_episodes.",
            lasting="15m",
        ),
        _alert(
            "SparkRestarting",
            f"changes({SERVICE}spark_restarts_total[30m]) > 1",
            "warning",
            "The episode service {{ $labels.instance }} keeps replacing its Spark server.",
            "The usual cause is a lack of memory. Compare workspace.heap_mb with what the service may use.",
        ),
    ]


def _if_stop(then: str, otherwise: str) -> str:
    return f'{{{{ if eq $labels.level "stop" }}}}{then}{{{{ else }}}}{otherwise}{{{{ end }}}}'


def _alert(name: str, condition: str, severity: str, summary: str, description: str, lasting: str = "") -> Alert:
    return {
        "alert": f"DeltaWorld{name}",
        "expr": condition,
        **({"for": lasting} if lasting else {}),
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": description},
    }
