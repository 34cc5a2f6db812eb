"""The GPU pods on a node that only advertises GPUs: real Ray and NeMo RL, with their two GPU workers replaced.

The tests are the stages of one release, in order.
"""

import json
import re

import pytest
from charts import ROOT
from clusters import needed, until

pytestmark = pytest.mark.timeout(3600)

RELEASE, RUN, STEPS = "delta-world", "delta-world-grpo-seed42", 4
FIVE_MINUTES = 300

STAND_INS = {
    "extraEnv": [{"name": "PYTHONPATH", "value": "/stand-ins:/opt/delta-world"}],
    "extraVolumes": [{"name": "stand-ins", "configMap": {"name": "stand-ins"}}],
    "extraVolumeMounts": [{"name": "stand-ins", "mountPath": "/stand-ins"}],
}

SMALL = [
    "preset=cpu",
    f"steps={STEPS}",
    "pool.replicas=1",
    *(
        f"{pod}.resources.requests.{need}"
        for pod in ("trainer", "sampler", "pool")
        for need in ("cpu=100m", "memory=1Gi")
    ),
    *(
        f"settings.{setting}"
        for setting in (
            "engine.name=nemo",
            "doctor.skip={gpus,rehearsal}",
            "train.families={E}",
            "train.prompts=2",
            "train.rollouts=2",
            "train.checkpoint_every=1",
            "warm_start.per_family=2",
            "warm_start.epochs=1",
            "warm_start.pretraining_steps=0",
            "eval.per_family=1",
            "eval.samples=2",
        )
    ),
]


@pytest.fixture(scope="module", autouse=True)
def stand_ins():
    """Ray asks a cloud's metadata address as it starts, so this is for a cluster with no way out."""
    needed("DELTA_WORLD_TEST_STAND_INS")


def names(site, component):
    return [pod["metadata"]["name"] for pod in site.live_pods(RELEASE, component)]


def test_the_sampler_joins_the_trainer_and_each_role_lands_on_its_own_pod(site):
    files = [f"--from-file={path}" for path in (ROOT / "tests" / "nemo_stand_ins").glob("*.py")]
    site.kubectl("create", "configmap", "stand-ins", *files)
    lists = {name: site.given.get("trainer", {}).get(name, []) + ours for name, ours in STAND_INS.items()}
    extras = [f"--set-json=trainer.{name}={json.dumps(entries)}" for name, entries in lists.items()]
    site.install(RELEASE, *SMALL, *extras)
    site.await_line(RELEASE, "step 1/")
    [trainer], [sampler] = names(site, "trainer"), names(site, "sampler")
    workers = site.kubectl("exec", trainer, "--", "cat", f"/runs/.logs/{RUN}.log")
    calls = [json.loads(line) for line in re.findall(r"stand-in: (\{.*\})", workers)]
    assert {(call["role"], call["host"]) for call in calls} == {("trainer", trainer), ("sampler", sampler)}
    assert site.kubectl("exec", sampler, "--", "id", "-u").strip() == "10001"


def test_the_sampler_joins_a_trainer_that_comes_back_and_no_gpu_is_held_after_the_end(site):
    print(site.log(RELEASE))
    site.kubectl("delete", "pod", *names(site, "trainer"))
    log = site.await_end(RELEASE)
    assert "Resuming" in log and f"Finished {STEPS} steps" in log and "stand-in:" not in log
    until(lambda: site.gpu_holders() == [], FIVE_MINUTES)


def test_diagnose_runs_a_job_for_each_row(site):
    site.upgrade(RELEASE, f"jobs.ablate.args={{diagnose,--out,ablation,--start,{RUN},--steps,1,--row,1,--row,7}}")
    assert "crashed" not in site.await_end(RELEASE, component="command")
    rows = [job for job in site.get("jobs", RELEASE, "command") if "ownerReferences" in job["metadata"]]
    assert [job["status"].get("succeeded") for job in rows] == [1, 1]


def test_no_gpu_is_held_for_a_sampler_that_cannot_be_scheduled(site):
    site.upgrade(RELEASE, f"steps={STEPS + 1}", "sampler.resources.requests.ephemeral-storage=1Pi")
    until(lambda: site.gpu_holders() == ["trainer"])
    until(lambda: site.gpu_holders() == [], FIVE_MINUTES, every_s=2)
    [event] = site.events("StoppedToFreeGpu")
    assert event["message"].startswith("The sampler cannot be scheduled")
