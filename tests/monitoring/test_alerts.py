"""The alert rules, under promtool: from the real guard's findings, through the real exporter's page."""

import json
from pathlib import Path

import pytest
from dashboards import FOLDER
from exporters import open_exporter, promtool, read_page, samples
from rollouts import rollout

from delta_world.core.settings import load_settings
from delta_world.monitoring.findings import Finding
from delta_world.monitoring.guard import RULES, Guard
from delta_world.monitoring.history import History
from delta_world.monitoring.usage import RunState

GROUPS = [[rollout(0, sampler_logprobs=[0, -1, -1], trainer_logprobs=[0, -40, -40], corrupted=True), rollout(None)]]
"""Rollouts that a finding of any kind can point to."""

SOUND_STEP = {"episodes": 100, "corrupted": 0, "gen_kl_error": 3e-4, "environment_errors": 0, "first_error": "Gone"}


def corrupted(count):
    return {"corrupted": count, "corrupted_share": count / 100, "max_logprob_gap": 39, "max_seq_mult_prob_error": 1e24}


def check_alerts(path, findings, expected):
    """One scrape shows the findings, and the trainer is gone. `expected` gives each firing alert's severity."""
    exporter, lines = open_exporter(path)
    for finding in findings:
        exporter.finding(finding)
    shown = samples(read_page(lines.exporter_url))
    exporter.close()
    series = [
        {
            "series": s.name + "{" + ",".join(f'{k}="{v}"' for k, v in s.labels.items()) + "}",
            "values": f"{s.value} stale",
        }
        for s in shown
    ]
    firing = {
        "expr": 'count by (alertname, severity) (ALERTS{alertstate="firing"})',
        "eval_time": "10m",
        "exp_samples": [
            {"labels": f'{{alertname="DeltaWorld{name}", severity="{severity}"}}', "value": 1}
            for name, severity in expected.items()
        ],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (path / "case.yaml").write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yaml")], "tests": [test]}))
    promtool("test", "rules", path / "case.yaml")


def guard_with(rule, *overrides):
    history = History(load_settings(overrides=[*(f"guard.rules.{r}=off" for r in RULES if r != rule), *overrides]))
    return Guard(history), history


def test_promtool_accepts_the_rules_and_passes_their_cases():
    promtool("check", "rules", FOLDER / "alerts.yaml")
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


@pytest.mark.parametrize(("level", "severity"), [("warn", "warning"), ("stop", "critical")])
def test_every_rule_of_the_guard_has_its_alert(tmp_path, level, severity):
    names = {"".join(word.capitalize() for word in rule.split("_")): severity for rule in RULES}
    check_alerts(tmp_path, [Finding(rule, level, 0, "", "") for rule in RULES], names)


@pytest.mark.parametrize(
    ("rule", "overrides", "steps", "expected"),
    [
        ("corruption", [], [{}], {}),
        ("corruption", [], [corrupted(20)], {"Corruption": "warning"}),
        ("corruption", [], [corrupted(21)], {"Corruption": "critical"}),
        ("corruption", [], [corrupted(1), {}, {}, {}, corrupted(1)], {"Corruption": "critical"}),
        ("corruption", [], [corrupted(1), {}, {}, {}, {}, corrupted(1)], {"Corruption": "warning"}),
        ("corruption", ["guard.rules.corruption=warn"], [corrupted(90)], {"Corruption": "warning"}),
        ("corruption", ["guard.rules.corruption=off"], [corrupted(90)], {}),
        ("gen_kl_error", [], [{"gen_kl_error": 0.005}] * 3, {}),
        ("gen_kl_error", [], [{"gen_kl_error": 0.0051}] * 3, {"GenKlError": "critical"}),
        ("gen_kl_error", ["guard.max_gen_kl_error=0.01"], [{"gen_kl_error": 0.0051}] * 3, {}),
        ("environment_errors", [], [{"environment_errors": 10}], {}),
        ("environment_errors", [], [{"environment_errors": 11}], {"EnvironmentErrors": "critical"}),
    ],
)
def test_an_alert_fires_at_the_runs_own_threshold(tmp_path, rule, overrides, steps, expected):
    guard, history = guard_with(rule, *overrides)
    for number, step in enumerate(steps, 1):
        history.steps.append({"step": number, **SOUND_STEP, **step})
        findings = guard.after_step(GROUPS)
    check_alerts(tmp_path, findings, expected)


@pytest.mark.parametrize(("idle_s", "expected"), [(1800, {}), (1801, {"Stall": "critical"})])
def test_a_stall_fires_at_the_guards_limit(tmp_path, idle_s, expected):
    guard, _ = guard_with("stall")
    live = {"idle_s": idle_s, "generating": 1, "waiting": 0}
    check_alerts(tmp_path, guard.on_clock(RunState.TRAINING, live), expected)
