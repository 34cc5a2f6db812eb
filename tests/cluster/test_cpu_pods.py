"""One study on the CPU values, from an empty namespace to fetched results. The tests are its stages, in order."""

import re
import shlex

import pytest
from charts import CPU
from dashboards import api, firing, queries_without_data

from delta_world.core.formats import read_record
from delta_world.core.run_folder import RunFolder

pytestmark = pytest.mark.timeout(3600)

STEPS, PROMPTS, ROLLOUTS = 16, 2, 8
GRPO, ECHO, KL = "delta-world-grpo-seed42", "echo-echo-0.02-seed42", "delta-world-grpo-kl-seed42"
KEY = "a-key-that-no-log-may-show"

SMALL = [
    CPU,
    "monitoring.bundled=true",
    "secrets.huggingFace=keys",
    "secrets.wandb=keys",
    *(
        f"settings.{setting}"
        for setting in (
            "train.families={E}",
            f"train.prompts={PROMPTS}",
            f"train.rollouts={ROLLOUTS}",
            "train.checkpoint_every=2",
            "warm_start.per_family=8",
            "warm_start.epochs=80",
            "warm_start.pretraining_steps=0",
            "eval.per_family=2",
            "eval.samples=4",
        )
    ),
]


@pytest.fixture
def prometheus(site):
    with site.forwarded("delta-world-prometheus", 9090) as url:
        yield url


def test_a_second_release_joins_while_the_first_makes_s0(site):
    keys = [f"--from-literal={name}={KEY}" for name in ("HF_TOKEN", "WANDB_API_KEY")]
    site.kubectl("create", "secret", "generic", "keys", *keys)
    print(site.install("delta-world", *SMALL, "arm=grpo", f"steps={STEPS}"))
    site.await_line("delta-world", "Making S0")
    drill = ["settings.guard.drill_share=0.3", "settings.guard.drill_every=2"]
    site.install("echo", *SMALL, "shareWith=delta-world", "arm=echo-0.02", "steps=3", *drill)
    assert len(site.get("statefulsets")) == len(site.get("deployments", component="prometheus")) == 1


def test_the_run_survives_the_loss_of_a_pool_pod_and_of_its_own(site):
    site.await_line("delta-world", r"step +2/")
    site.kubectl("delete", "pod", "delta-world-pool-0", "--grace-period=1")
    site.await_line("delta-world", r"step +7/")
    print(site.log("delta-world"))
    site.kubectl("delete", "pod", site.live_pods("delta-world", "trainer")[0]["metadata"]["name"])
    log = site.await_end("delta-world")
    assert 6 <= int(re.search(r"Resuming \S+ after step (\d+)", log)[1]) < STEPS
    assert not site.job("delta-world")["status"].get("failed")
    assert KEY not in log and "Traceback" not in log and f"k8s/fetch -n {site.name} delta-world-runs {GRPO}" in log


def test_corruption_stops_a_run_and_shows_everywhere_and_the_printed_upgrade_resumes_it(site, prometheus):
    def alerts():
        return [(a["alertname"], a["run"]) for a in firing(prometheus) if a.get("level") == "stop"]

    log = site.await_end("echo", "Failed")
    assert f"Taking S0 from /runs/{GRPO}/start" in log and "Making S0" not in log
    assert "The guard stopped the run (corruption)" in log
    assert len(site.get("pods", "echo", "trainer")) == 1
    assert re.search(r"Warning +GuardStop +job/echo\S+ +corruption: ", site.kubectl("get", "events"))
    site.wait(lambda: alerts() == [("DeltaWorldCorruption", ECHO)])
    site.run(*shlex.split(log.splitlines()[-1]))
    assert "Finished 3 steps of echo-0.02" in site.await_end("echo")
    site.wait(lambda: alerts() == [])


def test_helm_test_passes(site):
    assert "Solved 5 of 5" in site.helm("test", "delta-world", "--logs", "--timeout=20m")


def test_prometheus_has_every_panel_and_both_runs_after_they_have_ended(site, prometheus):
    assert site.live_pods(component="trainer") == []
    for run, steps in {GRPO: STEPS, ECHO: 3}.items():
        assert queries_without_data(prometheus, run) == []
        series = api(prometheus, "query", query=f'last_over_time(delta_world_history_reward{{run="{run}"}}[1d])')
        assert {int(one["metric"]["step"]) for one in series["result"]} == set(range(1, steps + 1))


def test_an_upgrade_to_another_arm_gets_a_folder_of_its_own_and_a_command_reads_them_all(site):
    site.upgrade("delta-world", "arm=grpo-kl", "steps=1")
    assert f"Taking S0 from /runs/{GRPO}/start" in site.await_end("delta-world")
    site.upgrade("delta-world", f"jobs.report.args={{report,{GRPO},{ECHO},{KL},--out,study/report.html}}")
    site.await_end("delta-world", component="command")


def test_the_results_are_fetched_after_the_uninstall(site, tmp_path):
    site.helm("uninstall", "echo", "delta-world", "--wait")
    fetch = ["k8s/fetch", "-n", site.name, "delta-world-runs"]
    assert site.run(*fetch).split() == sorted([GRPO, ECHO, KL, "study"])
    assert "there is no run typo" in site.run(*fetch, "typo", check=False).stderr
    site.run(*fetch, "study", tmp_path / "study")
    assert "grpo-kl" in (tmp_path / "study" / "report.html").read_text(encoding="utf-8")
    for run, (arm, steps) in {GRPO: ("grpo", STEPS), ECHO: ("echo-0.02", 3)}.items():
        site.run(*fetch, run, tmp_path / run)
        folder = RunFolder(tmp_path / run)
        summary, metrics = read_record(folder.summary), folder.read_metrics()
        assert (summary["arm"], summary["steps"], summary["environment_errors"]) == (arm, steps, 0)
        assert [(line["step"], line["episodes"]) for line in metrics] == [
            (step, PROMPTS * ROLLOUTS) for step in range(1, steps + 1)
        ]
        assert folder.report.stat().st_size and (folder.model / "model.safetensors").stat().st_size
