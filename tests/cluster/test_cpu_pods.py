"""One study on the CPU values, from an empty namespace to fetched results. The tests are its stages, in order."""

import json
import re
import shlex

import pytest
from charts import CPU, ROOT
from dashboards import api, firing, queries_without_data

from delta_world.core.formats import read_record
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation.stored import read_evaluation

pytestmark = pytest.mark.timeout(3600)

STEPS, PROMPTS, ROLLOUTS = 16, 2, 8
GRPO, ECHO, KL = "delta-world-grpo-seed42", "echo-echo-0.02-seed42", "delta-world-grpo-kl-seed42"
TAUGHT = "taught-grpo-seed42"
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


MOCK = """
import os
from http.server import ThreadingHTTPServer
from api_mocks import TROUBLE, ApiMock, _Handler, solver_of

server = ThreadingHTTPServer(("", 8000), _Handler)
model = solver_of([f"train/E/{index}" for index in range(8)])
server.mock = ApiMock("anthropic", model, TROUBLE, key=os.environ["ANTHROPIC_API_KEY"])
server.serve_forever()
"""


def jobs(**commands):
    """Each is a command line, or one followed by the jobs that it waits for."""
    given = {name: [command] if isinstance(command, str) else command for name, command in commands.items()}
    values = {name: {"args": line.split(), "after": after} for name, (line, *after) in given.items()}
    return f"--set-json=jobs={json.dumps(values)}"


def records(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]


@pytest.fixture
def claude(site):
    """The address of a pod that answers as Anthropic's API does, and wants the key in the Secret `keys`."""
    site.kubectl("create", "configmap", "mock", f"--from-file={ROOT / 'tests' / 'api_mocks.py'}")
    pool = site.get("statefulsets")[0]["spec"]["template"]["spec"]
    container = {key: pool["containers"][0][key] for key in ("name", "image", "imagePullPolicy", "securityContext")}
    container |= {
        "command": ["python", "-c", MOCK],
        "workingDir": "/mock",
        "envFrom": [{"secretRef": {"name": "keys"}}],
        "volumeMounts": [{"name": "mock", "mountPath": "/mock"}],
        "resources": {"requests": {"cpu": "10m", "memory": "128Mi"}},
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
    }
    spec = {key: pool[key] for key in ("securityContext", "imagePullSecrets") if key in pool}
    spec |= {"containers": [container], "volumes": [{"name": "mock", "configMap": {"name": "mock"}}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mock", "labels": {"app": "mock"}}, "spec": spec}
    site.kubectl("create", "--filename=-", stdin=json.dumps(pod))
    site.kubectl("expose", "pod", "mock", "--port=8000")
    site.kubectl("wait", "pod/mock", "--for=condition=Ready", "--timeout=10m")
    return "http://mock:8000"


@pytest.fixture
def prometheus(site):
    with site.forwarded("delta-world-prometheus", 9090) as url:
        yield url


def test_a_second_release_joins_while_the_first_makes_s0(site):
    keys = [f"--from-literal={name}={KEY}" for name in ("HF_TOKEN", "WANDB_API_KEY", "ANTHROPIC_API_KEY")]
    site.kubectl("create", "secret", "generic", "keys", *keys)
    print(site.install("delta-world", *SMALL, "arm=grpo", f"steps={STEPS}"))
    site.await_line("delta-world", "Making the SFT checkpoint")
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
    assert f"Taking the SFT checkpoint from /runs/{GRPO}/start" in log and "Making the SFT checkpoint" not in log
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
    assert f"Taking the SFT checkpoint from /runs/{GRPO}/start" in site.await_end("delta-world")
    site.upgrade("delta-world", f"jobs.report.args={{report,{GRPO},{ECHO},{KL},--out,study/report.html}}")
    site.await_end("delta-world", component="command")


def test_eval_and_compare_run_as_jobs_over_two_releases_runs(site):
    """This release's own recipe has five families of twenty instances, and the runs' has one of two."""
    commands = jobs(
        grpo=f"eval {GRPO} --split test-id --json",
        echo=f"eval {ECHO} --split test-id --json",
        compare=(f"compare {GRPO} {ECHO} --split test-id --out comparison/report.html", "grpo", "echo"),
        audit=(f"audit {GRPO} {ECHO} --split test-id --json", "grpo", "echo"),
    )
    site.install("judge", CPU, "shareWith=delta-world", "trainer.enabled=false", commands)
    for name, step in {"grpo": STEPS, "echo": 3}.items():
        [line] = records(site.await_end("judge", component=name))
        assert (line["family"], line["step"], line["instances"], line["episodes"]) == ("E", step, 2, 8)
        assert line["low"] <= line["pass_at_1"] <= line["high"] and line["world_model"]["all"]["nats_per_token"] > 0
    assert "echo-0.02" in site.await_end("judge", component="compare")
    assert records(site.await_end("judge", component="audit"))[-1]["event"] == "summary"
    site.helm("uninstall", "judge")


def test_the_trainer_waits_for_an_api_teacher_which_stops_at_its_cap_and_resumes(site, claude):
    api = {"base_url": claude, "max_dollars": 0.001, "input_price": 1, "output_price": 5}
    teacher = ["teacher=anthropic:mock", "secrets.anthropic=keys", *(f"settings.api.{k}={v}" for k, v in api.items())]
    brief = ["steps=0", "settings.warm_start.per_family=2", "settings.warm_start.epochs=1"]
    site.install("taught", *SMALL, "shareWith=delta-world", *teacher, *brief)
    assert "api.max_dollars" in site.await_end("taught", "Failed", "teacher")
    assert site.await_end("taught", "Failed") == ""
    assert "taught-delta-world-teacher" in site.events("EarlierJobFailed")[0]["message"]

    site.upgrade("taught", "settings.api.max_dollars=1")
    log = site.await_end("taught", component="teacher")
    assert "holds 2 verified episodes" in log and KEY not in log
    assert "Making the SFT checkpoint" in site.await_end("taught")
    for kind in ("configmaps", "jobs", "pods"):
        assert KEY not in json.dumps(site.get(kind))
    assert "ANTHROPIC_API_KEY" not in json.dumps(site.get("pods", "taught", "trainer"))


def test_sft_pilot_and_study_run_as_jobs_on_the_teachers_episodes(site):
    commands = jobs(
        sft="sft --out made/s0 --json",
        pilot=("pilot made/s0 --out made/pilot --json", "sft"),
        study=("study --out made/study --start made/s0 --arm grpo --seeds 1 --steps 1", "pilot"),
    )
    site.upgrade("taught", commands, "settings.guard.rules.no_signal=warn", "trainer.enabled=false")
    assert records(site.await_end("taught", component="sft"))[-1]["by_family"] == {"E": 2}
    assert "verdict" in [line["event"] for line in records(site.await_end("taught", component="pilot"))]
    assert "Finished 1 step" in site.await_end("taught", component="study")


def test_a_task_set_in_a_config_map_is_served_and_reaches_a_pod_that_has_no_java(site, tmp_path):
    shop = ROOT / "examples" / "shop"
    (tmp_path / "forget.yaml").write_text((shop / "forget.yaml").read_text().replace("data/", ""))
    site.kubectl("create", "configmap", "shop", f"--from-file={tmp_path}", f"--from-file={shop / 'data'}")
    site.upgrade("delta-world", "tasksetVolume.configMap.name=shop", "trainer.enabled=false", "jobs.report=null")
    site.kubectl("rollout", "status", "statefulset/delta-world-pool", "--timeout=20m")
    assert "1 of 1 families are sound" in site.helm("test", "delta-world", "--logs", "--timeout=20m")
    site.upgrade("delta-world", "jobs.solve.args={solve,--per-family=2,--json}")
    solved = records(site.await_end("delta-world", component="solve"))
    assert [(line["id"], line["reward"]) for line in solved] == [("dev/forget/0", 1), ("dev/forget/1", 1)]


def test_the_results_are_fetched_after_the_uninstall(site, tmp_path):
    site.helm("uninstall", "taught", "echo", "delta-world", "--wait")
    fetch = ["k8s/fetch", "-n", site.name, "delta-world-runs"]
    assert site.run(*fetch).split() == sorted([GRPO, ECHO, KL, TAUGHT, "comparison", "episodes", "made", "study"])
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
        assert len(read_evaluation(folder.path, "test-id").instances) == 2
        assert folder.report.stat().st_size and (folder.model / "model.safetensors").stat().st_size
