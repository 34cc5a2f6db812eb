"""The chart and our client against a real API server, with its controllers and scheduler.

No pod runs. The node is an object only, and the tests report each pod's status as its kubelet would.
"""

import asyncio
import json
import threading
from datetime import UTC, datetime

import pytest
import yaml
from charts import CHART, CPU, DIAGNOSE, TAUGHT, component_of, gpus_of, options, render
from clusters import Namespace, until

from delta_world.cluster import status
from delta_world.cluster.after import is_over
from delta_world.cluster.api import Api, JobIdentity
from delta_world.cluster.endpoints import Endpoints
from delta_world.cluster.jobs import run_job
from delta_world.cluster.watchdog import Watchdog
from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.core.settings.monitoring import KubernetesSettings
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.findings import Finding

RELEASE = "delta-world"
STUCK_S, STARTING_S = 180, 1800


def heartbeat():
    return {"type": "Ready", "status": "True", "lastHeartbeatTime": datetime.now(UTC).isoformat()}


class Lab(Namespace):
    def __init__(self):
        super().__init__()
        self.over = threading.Event()

    def install(self, release, *values):
        """With no image to run, in case the cluster has real nodes too."""
        return super().install(release, "image.tag=absent", "image.pullPolicy=Never", *values)

    def add_node(self, gpus):
        """An H200 node, and volumes for the claims of one default release."""
        room = {"cpu": "192", "memory": "2000Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        labels = {"kubernetes.io/hostname": self.name, "nvidia.com/gpu.product": "NVIDIA-H200"}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name, "labels": labels}}
        claims = [f"{RELEASE}-runs", *(f"cache-{RELEASE}-pool-{index}" for index in range(4))]
        node["status"] = {"capacity": room, "allocatable": room, "conditions": [heartbeat()]}
        self.create_outside(node, *map(self.volume, claims))
        self.kubectl("patch", "node", self.name, '--patch={"spec": {"taints": []}}')
        threading.Thread(target=self._keep_node_ready, daemon=True).start()

    def _keep_node_ready(self):
        while not self.over.wait(10):
            patch = json.dumps({"status": {"conditions": [heartbeat()]}})
            self.kubectl("patch", "node", self.name, "--subresource=status", "--patch", patch, check=False)

    def volume(self, claim):
        spec = {"capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nonexistent"}}
        spec["claimRef"] = {"namespace": self.name, "name": claim}
        metadata = {"name": f"{self.name}-{claim}"}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}

    def placed(self, component, count=1, release=RELEASE):
        def pods():
            found = list(filter(status.is_placed, self.live_pods(release, component)))
            return len(found) == count and found

        return until(pods)

    def report(self, pod, phase, state, *, ready=False, **more):
        container = {"name": component_of(pod), "state": state, "ready": ready, "restartCount": 0}
        container |= {"image": "image", "imageID": ""}
        conditions = [{"type": "Ready", "status": str(ready)}]
        name = pod["metadata"]["name"]
        self.set_status("pod", name, phase=phase, conditions=conditions, containerStatuses=[container], **more)

    def start(self, *components):
        for component in components:
            self.report(self.placed(component)[0], "Running", {"running": {}}, ready=True)

    def end(self, component, code):
        [pod] = self.placed(component)
        self.report(pod, "Failed" if code else "Succeeded", {"terminated": {"exitCode": code}})


@pytest.fixture
def lab():
    with Lab() as namespace:
        yield namespace
        namespace.over.set()


@pytest.fixture
def act_as(lab, tmp_path, monkeypatch):
    """Gives our client no more rights than one of the chart's service accounts has."""

    def act_as(account, job=None):
        config = json.loads(lab.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        config["users"][0]["user"] = {"token": lab.kubectl("create", "token", account).strip()}
        (tmp_path / account).write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / account))
        if job:
            for name, key in {"NAMESPACE": "namespace", "JOB": "name", "JOB_UID": "uid"}.items():
                monkeypatch.setenv(f"DELTA_WORLD_{name}", job["metadata"][key])

    return act_as


@pytest.fixture
def watched(lab, act_as):
    def install(gpus, *values):
        lab.add_node(gpus)
        lab.kubectl("create", "secret", "generic", "claude", "--from-literal=ANTHROPIC_API_KEY=none")
        lab.install(RELEASE, "pool.replicas=1", *values)
        act_as(f"{RELEASE}-watchdog")
        return Watchdog(Api(lab.name), RELEASE, RELEASE, STUCK_S, STARTING_S)

    return install


def test_every_object_is_accepted_under_the_restricted_level(lab):
    def accept(manifests):
        lab.kubectl("create", "--dry-run=server", "--warnings-as-errors", "--filename=-", stdin=manifests)

    for values in (["monitoring.bundled=true", DIAGNOSE, *TAUGHT], [CPU, "pool.cache.persistent=false"]):
        accept(lab.helm("template", RELEASE, CHART, "--no-hooks", *options(values)))
    accept(lab.helm("template", RELEASE, CHART, "--show-only=templates/tests/test.yaml"))
    files = ["h200/volume.yaml", "h200/run.yaml", "cpu/volume.yaml", "cpu/run.yaml"]
    accept("".join(map(lab.from_file, ["examples/secrets.yaml", *files])))


def test_the_gpu_pods_of_every_arm_and_both_placements_are_scheduled(lab):
    lab.add_node(gpus=12)
    assert "kubectl logs" in lab.install(RELEASE, "arm=grpo")
    lab.placed("pool", 4)
    until(lambda: lab.gpu_holders() == ["sampler", "trainer"])
    lab.kubectl("delete", "resourcequota", "--all")
    arms = ["grpo", "echo-0.005", "echo-0.02", "grpo-kl"]
    for index, (arm, colocated) in enumerate([(arm, flag) for flag in ("false", "true") for arm in arms][1:]):
        lab.install(f"arm{index}", f"shareWith={RELEASE}", f"arm={arm}", f"sampler.colocated={colocated}")
    until(lambda: lab.gpu_holders() == ["sampler"] * 4 + ["trainer"] * 8)


def test_an_upgrade_replaces_the_job_and_an_uninstall_keeps_the_runs(lab):
    assert "no release of that name" in lab.helm("install", "x", CHART, "--set=shareWith=typo", check=False).stderr
    lab.install(RELEASE)
    first, [tokens] = lab.job(RELEASE)["metadata"]["uid"], lab.get("secrets", RELEASE)
    lab.upgrade(RELEASE, "pool.replicas=1")
    assert lab.job(RELEASE)["metadata"]["uid"] == first
    lab.upgrade(RELEASE, "arm=echo-0.02", "steps=120")
    assert lab.job(RELEASE)["metadata"]["uid"] != first
    assert lab.get("secrets", RELEASE)[0]["data"] == tokens["data"]
    [claim] = lab.get("pvc", RELEASE, "runs")
    lab.helm("uninstall", RELEASE)
    lab.install(RELEASE)
    assert lab.get("pvc", RELEASE, "runs")[0]["metadata"]["uid"] == claim["metadata"]["uid"]


def test_the_trainer_follows_the_pool_and_posts_findings_and_may_do_no_more(lab, act_as, tmp_path):
    lab.add_node(gpus=0)
    lab.install(RELEASE, "pool.replicas=2")
    url, job, pods = f"kubernetes://{lab.name}/{RELEASE}-pool", lab.job(RELEASE), lab.placed("pool", 2)
    act_as("default")
    with pytest.raises(UserError, match="cannot list resource"):
        asyncio.run(Endpoints(url)())

    act_as(f"{RELEASE}-trainer", job)
    members = Endpoints(url)

    def becomes(*ready):
        for index, pod in enumerate(pods):
            address = f"192.0.2.{index + 1}"
            lab.report(pod, "Running", {"running": {}}, ready=index in ready, podIP=address, podIPs=[{"ip": address}])
        until(lambda: asyncio.run(members()) == [f"http://192.0.2.{index + 1}:8080" for index in ready])

    assert asyncio.run(members()) == []
    becomes(0, 1)
    becomes(1)

    settings = load_settings(overrides=["kubernetes.events=true", "sinks.prometheus_port=null"])
    with open_exporters(settings, RunFolder(tmp_path), Progress()) as sink:
        sink.finding(Finding("corruption", "stop", 4, "3 rollouts are corrupted.", "Turn graphs off. " * 200))
    [event] = lab.events("GuardStop")
    assert event["message"].startswith("corruption: 3 rollouts are corrupted.") and event["type"] == "Warning"
    assert event["involvedObject"]["uid"] == job["metadata"]["uid"]

    def rights(account):
        listed = lab.kubectl("auth", "can-i", "--list", f"--as=system:serviceaccount:{lab.name}:{account}")
        return {" ".join(line.replace("[]", "").split()) for line in listed.splitlines()}

    more = rights(f"{RELEASE}-trainer") - rights("default")
    assert more == {"events [create]", "endpointslices.discovery.k8s.io [list]"}

    lab.kubectl("delete", "serviceaccount,rolebinding", f"{RELEASE}-trainer")
    assert asyncio.run(members()) == ["http://192.0.2.2:8080"]


async def test_a_row_is_a_job_that_belongs_to_its_diagnosis(lab, act_as, tmp_path):
    lab.add_node(gpus=1)
    h200 = r"trainer.nodeSelector.nvidia\.com/gpu\.product=NVIDIA-H200"
    lab.install(RELEASE, "trainer.enabled=false", "pool.replicas=0", DIAGNOSE, h200)
    parent, settings = lab.job(RELEASE, "command"), KubernetesSettings(job_template=tmp_path / "row.yaml")
    settings.job_template.write_text(lab.get("configmaps", RELEASE, "command")[0]["data"]["row.yaml"])
    act_as(f"{RELEASE}-diagnose", parent)

    async def started(name):
        row = asyncio.create_task(run_job(settings, name, ["train", "--out", name]))
        pods = await asyncio.to_thread(lab.placed, "command", 2)
        return row, next(pod for pod in pods if gpus_of(pod))

    row, pod = await started("row-1")
    assert pod["spec"]["containers"][0]["args"] == ["train", "--out", "row-1"]
    lab.report(pod, "Failed", {"terminated": {"exitCode": 7}})
    assert (await row)[0] == 7

    row, _ = await started("row-2")
    row.cancel()
    await asyncio.wait([row])
    [owners] = [job["metadata"]["ownerReferences"] for job in lab.get("jobs") if "-row-" in job["metadata"]["name"]]
    assert [owner["uid"] for owner in owners] == [parent["metadata"]["uid"]]


@pytest.mark.parametrize("code", [0, 3], ids=["completion", "guard stop"])
def test_no_gpu_is_held_after_the_trainer_has_ended(lab, watched, code):
    watchdog = watched(2)
    lab.start("pool", "trainer", "sampler")
    for now in (0, 10 * STARTING_S):
        watchdog.look(now)
    assert lab.gpu_holders() == ["sampler", "trainer"]
    lab.end("trainer", code)
    until(lambda: status.has_ended(lab.job(RELEASE)))
    watchdog.look(10 * STARTING_S)
    until(lambda: lab.gpu_holders() == [])
    assert len(lab.get("pods", RELEASE, "trainer")) == 1, "it is not restarted, and its log is kept"


@pytest.mark.parametrize("crashing", ["trainer", "sampler"])
def test_no_gpu_is_held_after_a_crash_loop(lab, watched, crashing):
    watchdog = watched(2, "trainer.backoffLimit=0")
    lab.start("pool", "trainer", "sampler")
    lab.end(crashing, 1)
    until(lambda: watchdog.look(0) or lab.gpu_holders() == [])


@pytest.mark.parametrize(
    ("value", "told"),
    [
        ("sampler.resources.requests.cpu=1000m", "The Job's own pod cannot start: ImagePullBackOff"),
        ("sampler.resources.requests.ephemeral-storage=1Pi", "The sampler cannot be scheduled: 0/"),
        ("pool.nodeSelector.kind=absent", "The pool cannot be scheduled: 0/"),
    ],
)
def test_no_gpu_is_held_for_a_pod_that_is_stuck(lab, watched, value, told):
    watchdog = watched(2, value)
    if "own pod" in told:
        lab.report(lab.placed("trainer")[0], "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
    else:
        lab.start("trainer")
    until(lambda: len([pod for pod in lab.live_pods() if status.condition(pod, "PodScheduled")]) == 4)
    for component in ("pool", "sampler"):
        if component not in told:
            lab.placed(component)
    for now in (0, STUCK_S - 1):
        watchdog.look(now)
    assert lab.events("StoppedToFreeGpu") == []
    until(lambda: watchdog.look(STUCK_S) or lab.gpu_holders() == [])
    assert status.has_failed(lab.job(RELEASE))
    assert lab.events("StoppedToFreeGpu")[0]["message"].startswith(told)


def test_a_secret_without_the_teachers_key_is_refused_at_install(lab):
    lab.kubectl("create", "secret", "generic", "claude", "--from-literal=KEY=none")
    refused = lab.helm("install", RELEASE, CHART, *options(TAUGHT), check=False)
    assert "no Secret claude that holds ANTHROPIC_API_KEY" in refused.stderr and lab.get("jobs") == []


@pytest.mark.parametrize("code", [0, 2], ids=["taught", "cap reached"])
def test_no_gpu_is_held_while_the_teacher_works(lab, watched, act_as, code):
    watchdog = watched(2, *TAUGHT)
    lab.start("pool", "command")
    lab.placed("trainer")
    watchdog.look(0)
    until(lambda: lab.gpu_holders() == [])
    lab.kubectl("delete", "pods", "--force", "--selector=app.kubernetes.io/component in (trainer,sampler)")
    lab.upgrade(RELEASE, "networkPolicy.enabled=false")
    watchdog.look(10 * STARTING_S)
    assert lab.job(RELEASE)["spec"]["suspend"] and not status.has_ended(lab.job(RELEASE))

    act_as(f"{RELEASE}-trainer")
    asking = Api(lab.name), JobIdentity.of(lab.job(RELEASE)), lab.job(RELEASE, "teacher")["metadata"]["name"]
    assert not is_over(*asking, waited_s=STARTING_S)
    lab.end("command", code)
    until(lambda: watchdog.look(10 * STARTING_S) or "trainer" in lab.gpu_holders())
    if code:
        with pytest.raises(UserError, match=r"teacher-\w+ has failed"):
            is_over(*asking, waited_s=0)
        assert lab.events("EarlierJobFailed")[0]["type"] == "Warning"
        return
    assert is_over(*asking, waited_s=0)
    until(lambda: watchdog.look(10 * STARTING_S) or lab.gpu_holders() == ["sampler", "trainer"])
    lab.kubectl("patch", "job", asking[1].name, '--patch={"spec": {"suspend": true}}')
    watchdog.look(10 * STARTING_S)
    assert lab.job(RELEASE)["spec"]["suspend"], "a Job that its user has suspended stays so"


def test_a_command_that_plays_no_episode_keeps_its_gpu_without_a_pool(lab, watched):
    watchdog = watched(1, "trainer.enabled=false", "pool.replicas=0", "jobs.s0.args={sft,--episodes,a,--out,b}")
    lab.start("command")
    for now in (0, 10 * STARTING_S):
        watchdog.look(now)
    assert lab.gpu_holders() == ["command"] and lab.events("StoppedToFreeGpu") == []


def test_the_sampler_gives_its_gpu_back_while_the_trainer_waits_and_returns_with_it(lab, watched):
    watchdog = watched(2, "storage.existingClaim=later")
    lab.start("pool", "sampler")
    for now in (0, 30):
        watchdog.look(now)
    until(lambda: lab.gpu_holders() == [])
    lab.kubectl("delete", "pods", "--force", "--selector=app.kubernetes.io/component=sampler")
    lab.upgrade(RELEASE, "networkPolicy.enabled=false")
    assert lab.job(RELEASE, "sampler")["spec"]["suspend"]

    claim = render().one("PersistentVolumeClaim", "runs") | {"metadata": {"name": "later"}}
    lab.create_outside(lab.volume("later"))
    lab.kubectl("create", "--filename=-", stdin=yaml.safe_dump(claim))
    until(lambda: watchdog.look(10 * STARTING_S) or lab.gpu_holders() == ["sampler", "trainer"])
