"""Runs side by side, step against step, whenever each of them ran."""

from grafana_foundation_sdk.builders import trend
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from delta_world.core.environment import STUDY
from delta_world.environment import CATALOG
from delta_world.monitoring.catalog import METRICS, PREFIX
from delta_world.monitoring.exporters.prometheus import curve_metric
from delta_world.monitoring.panels import PANELS

from . import parts
from .queries import STARTED, last, named, table

_RUNS = 'run=~"$run"'

_STANDINGS = {
    "steps": "step",
    "SFT pass@1": "start_pass_at_1",
    "latest pass@1": "eval_pass_at_1",
    "reward over the window": "window_reward",
    "mixed groups": "run_mixed_ratio",
    "dollars": "spent_dollars",
}
_OVERALL = [
    ("Reward, over the window", "window_reward", ""),
    ("Worst sequence's probability ratio", "max_seq_mult_prob_error", ""),
    ("Corrupted rollouts", "corrupted_rollouts", ""),
    ("All-fail share, over the window", "window_all_fail_ratio", ""),
    ("Mixed groups, over the window", "window_mixed_ratio", ""),
    ("Submit share, over the window", "window_ending_ratio", 'ending="submitted"'),
    ("Policy entropy", "entropy_nats", ""),
    ("Generated tokens an episode", "generated_tokens", ""),
    ("Observation loss", "observation_loss_nats", ""),
    ("Truncation", "truncation_ratio", ""),
    ("Rollout time", "rollout_seconds", ""),
    ("Money spent", "spent_dollars", ""),
    ("Pass@1 on dev", "eval_pass_at_1", ""),
]
_BY_FAMILY = {
    "Pass@1 on dev, by family": "eval_family_pass_at_1",
    "All-fail share by family, over the window": "window_family_all_fail_ratio",
}


def dashboard() -> Dashboard:
    board = parts.board("arms", "arms side by side", "Which arm is doing better, and where?", "7d")
    board.with_variable(parts.variable("run", STARTED, several=True))
    board.with_variable(parts.variable("family", METRICS["eval_family_pass_at_1"].prometheus_name, several=True))
    standings = table("run", {title: last(PREFIX + name, _RUNS) for title, name in _STANDINGS.items()})
    about = "Compare by pass@1: under adaptive task sampling, reward stays near 0.5. One seed an arm says little."
    board.with_panel(parts.grid("Runs", about, standings, "run").span(24).height(6))
    board.with_row(Row("The eight panels, a line a run"))
    for title, name, only in _OVERALL:
        board.with_panel(_compare(title, name, only))
    for title, name in _BY_FAMILY.items():
        board.with_row(Row(title))
        # A repeated panel's title can only show the label's value, which in the study is a letter.
        board.with_panel(parts.note(", ".join(map(CATALOG.family_label, CATALOG.TASKSETS[STUDY]))).height(2))
        chart = _compare("Family $family", name, 'family=~"$family"')
        board.with_panel(chart.repeat("family").repeat_direction("h").max_per_row(6).span(24))
    return board


def _compare(title: str, name: str, only: str) -> trend.Panel:
    """With the axis and the advice of the metric's own chart."""
    metric = METRICS[name]
    panel, chart = next((p, c) for p in PANELS for c in p.charts if metric in c.series.values())
    lines = named(last(curve_metric(metric), _RUNS, ["arm", "step"], only), "", ["arm", "run"])
    about = f"{metric.help}\n\nHealthy: {panel.healthy}\n\n{panel.reading}"
    return parts.by_step(title, about, table("step", [lines]), chart.unit, log=chart.log_scale, limit=chart.limit)
