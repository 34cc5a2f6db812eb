"""The trainer's `/metrics`."""

import socket
from threading import Thread
from urllib.error import HTTPError, URLError

import pytest
from exporters import Lines, open_exporter, promtool, read_page, samples, wait_until

from delta_world.core.formats import write_log, write_record
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import Settings, load_settings
from delta_world.monitoring.catalog import METRICS
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.findings import Finding, append_finding
from delta_world.monitoring.usage import RunState

AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


@pytest.fixture
def exporting(tmp_path):
    """Gives an exporter, and a function that reads one metric as {a label's value: the value}."""
    opened = []

    def start(*overrides, path=tmp_path):
        exporter, lines = open_exporter(path, "sinks.prometheus_wait_s=0", *overrides)
        opened.append(exporter)

        def read(name, label):
            found = [s for s in samples(read_page(lines.exporter_url)) if s.name == f"delta_world_{name}"]
            return {sample.labels[label]: sample.value for sample in found}

        return exporter, read

    yield start
    for exporter in opened:
        exporter.close()


def every_metric(source, step):
    record = {}
    for metric in METRICS.values():
        if metric.source == source:
            *branches, leaf = metric.key.split(".")
            node = record
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = 0.5
    return {**record, "step": step}


def test_promtool_accepts_every_metric_under_any_run_name(tmp_path):
    exporter, lines = open_exporter(tmp_path / 'a "b"\\\né\udcff')
    exporter.step(every_metric("step", 1), [])
    exporter.evaluation(every_metric("evaluation", 1))
    exporter.live(every_metric("live", 1))
    exporter.finding(Finding("lost_family", "warn", 1, "", "", subject="E"))
    page = read_page(lines.exporter_url)
    exporter.close()
    assert {metric.prometheus_name for metric in METRICS.values()} <= {sample.name for sample in samples(page)}
    promtool("check", "metrics", text=page)


@pytest.mark.parametrize("steps", [100, 101, 1999])
def test_a_run_of_any_length_has_at_most_101_points_and_hides_no_spike(exporting, steps):
    exporter, read = exporting(f"train.steps={steps}")
    halfway = None
    for step in range(1, steps + 1):
        exporter.step({"step": step, "reward": step / steps, "corrupted": 4 * (step == 37)}, [])
        exporter.evaluation({"step": step, "pass_at_1": 0.5})
        if step == steps // 2:
            halfway = read("history_reward", "step")
    rewards, corrupted = read("history_reward", "step"), read("history_corrupted_rollouts", "step")
    assert halfway.items() < rewards.items(), "a series that came and went would still be stored by Prometheus"
    assert 50 < len(rewards) == len(read("history_eval_pass_at_1", "step")) <= 101
    assert all(value == int(step) / steps for step, value in rewards.items())
    spike = min(int(step) for step in rewards if int(step) >= 37)
    assert {step: count for step, count in corrupted.items() if count} == {str(spike): 4}
    assert read("step", "arm") == {"grpo": steps}


def test_runs_arms_and_attempts_are_told_apart(exporting, tmp_path):
    def identity(*overrides, path):
        _, read = exporting(*overrides, path=tmp_path / path)
        return [next(iter(read("planned_steps", label))) for label in ("run", "arm", "attempt")]

    first, resumed, other = (identity(path=path) for path in ("monday/a", "monday/../monday/a", "tuesday/a"))
    assert first[0] == resumed[0] != other[0]
    assert first[0].startswith("a-") and first[2] != resumed[2]
    assert identity("sinks.run_name=mine", "arm=echo-0.02", path="a")[:2] == ["mine", "echo-0.02"]


def test_a_resumed_run_shows_its_past_up_to_the_checkpoint_and_raises_no_old_alarm(exporting, tmp_path):
    folder = RunFolder(tmp_path)
    write_log(folder.metrics, [{"step": step, "reward": step / 10} for step in (1, 2, 3, 4)])
    write_record(folder.evaluation(0), {"step": 0, "pass_at_1": 0.25})
    mark_checkpoint(folder.checkpoint_state(2), 2)
    append_finding(folder, Finding("corruption", "stop", 4, "", ""))
    exporter, read = exporting()
    exporter.step({"step": 3, "reward": 0.9}, [])
    assert read("history_reward", "step") == {"1": 0.1, "2": 0.2, "3": 0.9}
    assert read("history_eval_pass_at_1", "step") == {"0": 0.25}
    assert read("guard_finding_step", "rule") == {"corruption": 4}
    assert read("guard_finding_active", "rule") == {"corruption": 0}


def test_a_warning_is_active_until_the_guard_could_have_repeated_it(exporting):
    exporter, read = exporting()
    exporter.finding(Finding("corruption", "warn", 2, "", ""))
    exporter.finding(Finding("lost_family", "warn", 2, "", "", subject="E"))
    for step, active in {7: [1, 1], 8: [0, 1], 32: [0, 1], 33: [0, 0]}.items():
        exporter.step({"step": step}, [])
        assert list(read("guard_finding_active", "rule").values()) == active


def test_the_end_waits_for_each_scraper_and_shows_the_last_step(tmp_path):
    exporter, lines = open_exporter(tmp_path, "train.steps=1000", "sinks.prometheus_wait_s=3600")
    scrapers = [{**AS_PROMETHEUS, "User-Agent": name} for name in ("one", "two")]
    for headers in scrapers:
        read_page(lines.exporter_url, **headers)
    for step in (1, 2, 3):
        exporter.step({"step": step, "reward": 0.5}, [])
    exporter.state(RunState.STOPPED)
    closing = Thread(target=exporter.close, daemon=True)
    closing.start()
    wait_until(lambda: lines.shown[-1].startswith("Waiting"))
    for headers in [scrapers[0], scrapers[0], scrapers[1]]:
        assert closing.is_alive()
        last = samples(read_page(lines.exporter_url, **headers))
    closing.join()
    assert [s.labels["step"] for s in last if s.name == "delta_world_history_reward"] == ["1", "3"]
    assert [s.labels["state"] for s in last if s.name == "delta_world_run_state" and s.value] == ["stopped"]
    assert lines.warnings == []


def test_nobody_waits_for_a_single_look_and_the_port_is_freed(tmp_path):
    exporter, lines = open_exporter(tmp_path, "sinks.prometheus_wait_s=3600")
    assert lines.exporter_url.startswith("http://127.0.0.1:")
    read_page(lines.exporter_url)
    with pytest.raises(HTTPError, match="/metrics"):
        read_page(lines.exporter_url + "z")
    exporter.close()
    assert len(lines.shown) == 1
    with pytest.raises(URLError, match="refused"):
        read_page(lines.exporter_url)


def test_the_wait_for_a_prometheus_that_never_comes_is_bounded(tmp_path):
    exporter, lines = open_exporter(tmp_path, "sinks.prometheus_expected=true", "sinks.prometheus_wait_s=0.1")
    exporter.close()
    assert lines.warnings == ["warning: no scrape came, so Prometheus lacks the last metrics."]


def test_a_busy_port_is_one_warning(tmp_path):
    lines = Lines()
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with open_exporters(Settings(sinks={"prometheus_port": port}), RunFolder(tmp_path), lines) as exporters:
            exporters.step({"step": 1}, [])
    [warning] = lines.shown
    assert f"port {port} (Address already in use)" in warning and "sinks.prometheus_port" in warning


def test_with_the_exporter_off_nothing_is_shown_or_written(tmp_path):
    lines = Lines()
    with open_exporters(
        load_settings(overrides=["sinks.prometheus_port=null"]), RunFolder(tmp_path), lines
    ) as exporters:
        exporters.evaluation({"step": 0})
    assert (lines.shown, list(tmp_path.iterdir())) == ([], [])
