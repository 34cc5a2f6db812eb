"""A real Prometheus scrapes real runs and the real service, and the real W&B client records one of the runs.

The guard stops a grpo run, which is resumed at another address, as a new pod would be. A guided echo run follows.
Every question is asked after all three trainers have gone.
"""

from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from dashboards import api, ask, firing, panel_queries, queries_without_data
from exporters import free_ports, promtool, read_page, running_prometheus, wait_until
from wandb_files import read_attempts

from delta_world.core.errors import GuardStop
from delta_world.core.formats import read_rollouts
from delta_world.monitoring.catalog import METRICS, points
from delta_world.monitoring.panels import PANELS
from delta_world.tasks import family_label


@pytest.fixture(scope="module")
def study(lab, tmp_path_factory, private_wandb):
    path = tmp_path_factory.mktemp("study")
    port, *pods = free_ports(4)
    jobs = {"trainers": [f"127.0.0.1:{pod}" for pod in pods], "pool": [lab.url.removeprefix("http://")]}

    def train(name, *overrides):
        scraped = [f"sinks.prometheus_port={pods.pop()}", "sinks.prometheus_expected=true", f"sinks.run_name={name}"]
        return lab.train(path / name, *scraped, "eval.samples=8", *overrides)

    def count(query):
        return len(api(url, "query", query=query)["result"])

    with running_prometheus(path, port, jobs) as url:
        wait_until(lambda: count("delta_world_service_ready == 1"))
        logged = ["train.steps=4", "sinks.wandb=offline"]
        with pytest.raises(GuardStop):
            train("first", *logged, "guard.drill_share=0.06", "guard.drill_every=1")
        wait_until(lambda: not count('up{job="trainers"} == 1') and count('ALERTS{level="stop"}'))
        after_the_stop = firing(url)
        guided = ["arm=echo-0.02", "train.steps=2", "guide.enabled=true", "guide.patience=1"]
        # The model has never seen the second task's kind, and needs room to spell its query.
        guided += ["train.tasks=train/E/0,train/E/2", "agent.max_new_tokens=80"]
        runs = {"first": train("first", *logged), "second": train("second", *guided)}
        wait_until(lambda: not count('up{job="trainers"} == 1') and not count('ALERTS{level="stop"}'))
        yield SimpleNamespace(url=url, runs=runs, after_the_stop=after_the_stop)


def drawn(study, dashboard, title):
    """A panel's points, as {(legend, step or run): value}."""
    [query] = [q for q in panel_queries("first") if (q.dashboard, q.panel) == (dashboard, title)]
    answer = ask(study.url, query)
    return {(labels["series"], labels.get("run") or int(labels["step"])): value for labels, [value] in answer}


def named(labels):
    return [family_label(value) if label == "family" else value for label, value in labels.items()]


def test_every_query_of_every_panel_has_data(study):
    assert queries_without_data(study.url, "first") == []
    assert {query.dashboard for query in queries_without_data(study.url, "no such run")} == {"run"}


def test_the_eight_panels_show_what_the_run_folder_holds(study):
    run = study.runs["first"]
    records = {"step": run.read_metrics(), "evaluation": run.read_evaluations()}
    assert drawn(study, "run", "Corrupted rollouts") == {("corrupted", step): step <= 2 for step in (1, 2, 3, 4)}
    charts = [
        chart
        for panel in PANELS
        for chart in panel.charts
        if chart.title not in ("Step 1 and the SFT checkpoint", "Episodes now")
    ]
    for chart in charts:
        expected = {
            (" ".join([legend, *named(point.full_labels)]), record["step"]): point.value
            for legend, metric in chart.series.items()
            for record in records[metric.source]
            for point in metric.points(record)
        }
        assert drawn(study, "run", chart.title) == expected, chart.title
    first_step = {
        q.legend: ask(study.url, q)[0][1] for q in panel_queries("first") if q.panel == "Step 1 and the SFT checkpoint"
    }
    assert first_step["step 1"] == [records["step"][0]["reward"]]
    assert first_step["SFT on dev"] == [records["evaluation"][0]["pass_at_1"]]


def test_each_metrics_last_value_is_the_last_line_of_the_metrics(study):
    last = study.runs["second"].read_metrics()[-1]
    answer = api(study.url, "query", query='last_over_time({run="second", step=""}[1h])')["result"]
    absent = {metric.prometheus_name for metric in METRICS.values()} - {own["metric"]["__name__"] for own in answer}
    assert absent == {"delta_world_stale_capped_ratio", "delta_world_stale_kl_nats"}, "the run does not overlap"
    for metric, labels, value in points(last, "step"):
        wanted = {"__name__": metric.prometheus_name, "arm": "echo-0.02", **labels}.items()
        assert [float(series["value"][1]) for series in answer if wanted <= series["metric"].items()] == [value]


def test_the_guides_panel_shows_a_guided_kind_by_step(study):
    shown = {
        (labels["series"], int(labels["step"])): value
        for query in panel_queries("second", folded=True)
        for labels, [value] in ask(study.url, query)
    }
    for step in (1, 2):
        assert [shown[f"{name} data quality (E) top", step] for name in ("strength", "demonstrations")] == [1, 4]


def test_the_arms_stand_side_by_side(study):
    legends = {"grpo first": study.runs["first"], "echo-0.02 second": study.runs["second"]}
    assert drawn(study, "arms", "Observation loss") == {
        (legend, line["step"]): line["observation_loss"]
        for legend, run in legends.items()
        for line in run.read_metrics()
    }
    standings = drawn(study, "arms", "Runs")
    assert (standings["steps", "first"], standings["steps", "second"]) == (4, 2)


def test_the_stop_is_a_firing_alert_after_the_trainer_has_gone_and_until_it_is_resumed(study):
    [stop] = [alert for alert in study.after_the_stop if alert["severity"] == "critical"]
    assert (stop["alertname"], stop["run"], stop["arm"]) == ("DeltaWorldCorruption", "first", "grpo")
    assert [alert for alert in firing(study.url) if alert["attempt"] == stop["attempt"]] == []
    rules = [rule for group in api(study.url, "rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_promtool_accepts_the_services_page_and_no_request_adds_a_series(study, lab):
    def series():
        lines = read_page(f"{lab.url}/metrics").splitlines()
        return {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}

    before = series()
    for path in ("/no/such/route", "/episodes/no-such-episode/finish"):
        with pytest.raises(OSError, match="404"):
            urlopen(lab.url + path, b"{}")
    assert series() == before
    promtool("check", "metrics", text=read_page(f"{lab.url}/metrics"))


def test_wandb_has_one_run_with_every_metric_of_both_attempts(study):
    run = study.runs["first"]
    attempts = read_attempts(run.path)
    starts = [attempt.of_kind("run")[0] for attempt in attempts]
    assert [(start.run_id, start.display_name) for start in starts] == [(starts[0].run_id, "first")] * 2
    assert [attempt.of_kind("exit")[0].exit_code for attempt in attempts] == [1, 0]
    rows = [row for attempt in attempts for row in attempt.rows]
    assert [row["_step"] for row in rows] == list(range(len(rows)))
    for source, marker, records in [
        ("step", "reward", run.read_metrics()),
        ("evaluation", "eval_step", run.read_evaluations()),
    ]:
        for row, record in zip([row for row in rows if marker in row], records, strict=True):
            expected = {"/".join([p.metric.name, *p.labels.values()]): p.value for p in points(record, source)}
            assert {**expected, "step": record["step"]}.items() <= row.items()
    assert [row["family_reward/E"] for row in rows if "reward" in row] == [m["reward"] for m in run.read_metrics()]


def test_wandb_has_the_corrupted_rollout_first_in_its_table_and_the_findings(study):
    run = study.runs["first"]
    stopped = read_attempts(run.path)[0]
    worst, *others = stopped.table(next(row for row in stopped.rows if "reward" in row), "worst_rollouts")
    _, stored = list(read_rollouts(run.rollouts(1)))[worst["line"] - 1]
    assert stored.corrupted and worst["corrupted"] and worst["largest_gap"] > 10
    assert stored.messages[1]["content"] in worst["transcript"]
    assert [row["corrupted"] for row in others] == [False] * 7
    findings = stopped.table([row for row in stopped.rows if "findings.path" in row][-1], "findings")
    assert [(f["step"], f["level"]) for f in findings if f["rule"] == "corruption"] == [(1, "warn"), (2, "stop")]
