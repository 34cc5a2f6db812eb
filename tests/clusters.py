"""A namespace of a real cluster, used through kubectl and Helm as a user would."""

import json
import os
import re
import subprocess
import time
import uuid
from contextlib import contextmanager

import pytest
from charts import CHART, ROOT, component_of, gpus_of, options
from programs import require

from delta_world.cluster import status

KUBECONFIG = "DELTA_WORLD_TEST_KUBECONFIG"


def needed(variable):
    return os.environ.get(variable) or pytest.skip(f"needs {variable}; see docs/development.md")


def until(condition, timeout_s=120, every_s=0.2):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(every_s)
    return value


class Namespace:
    def __init__(self):
        self.name = f"delta-world-test-{uuid.uuid4().hex[:6]}"
        self.environment = os.environ | {"KUBECONFIG": needed(KUBECONFIG)}
        self._outside = []

    def run(self, *command, stdin=None, check=True):
        done = subprocess.run(command, input=stdin, env=self.environment, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0 or not check, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout if check else done

    def kubectl(self, *arguments, **more):
        return self.run(require("kubectl"), f"--namespace={self.name}", *arguments, **more)

    def helm(self, *arguments, **more):
        return self.run(require("helm"), f"--namespace={self.name}", *arguments, **more)

    def install(self, release, *values):
        return self.helm("install", release, CHART, *options(values))

    def upgrade(self, release, *values):
        return self.helm("upgrade", release, CHART, "--reuse-values", *options(values))

    def get(self, kind, release=None, component=None):
        labels = {"instance": release, "component": component}
        selector = ",".join(f"app.kubernetes.io/{key}={value}" for key, value in labels.items() if value)
        return json.loads(self.kubectl("get", kind, "--output=json", f"--selector={selector}"))["items"]

    def job(self, release, component="trainer"):
        """The chart's own Job, and not one that this has made. A command's name will do for its component."""
        [job] = [
            job
            for job in self.get("jobs", release)
            if component in (component_of(job), job["metadata"]["labels"].get("delta-world/job"))
            and "ownerReferences" not in job["metadata"]
        ]
        return job

    def live_pods(self, release=None, component=None):
        return list(filter(status.is_live, self.get("pods", release, component)))

    def gpu_holders(self):
        return sorted(component_of(pod) for pod in self.live_pods() if gpus_of(pod) and status.is_placed(pod))

    def log(self, release, component="trainer"):
        """The output of each pod of the component's present Job, the oldest first."""
        job = self.job(release, component)["metadata"]["name"]
        pods = [pod["metadata"] for pod in self.get("pods", release)]
        ours = sorted((pod["creationTimestamp"], pod["name"]) for pod in pods if pod["labels"].get("job-name") == job)
        return "".join(self.kubectl("logs", name, check=False).stdout for _, name in ours)

    def events(self, reason):
        return [event for event in self.get("events") if event["reason"] == reason]

    def create_outside(self, *items):
        """Create objects that belong to no namespace, and are deleted with this one."""
        self._outside += [f"{item['kind']}/{item['metadata']['name']}" for item in items]
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        self.kubectl("create", "--filename=-", stdin=json.dumps(listed))

    def set_status(self, kind, name, **fields):
        self.kubectl("patch", kind, name, "--subresource=status", "--patch", json.dumps({"status": fields}))

    @contextmanager
    def forwarded(self, service, port):
        command = [require("kubectl"), f"--namespace={self.name}", "port-forward", f"service/{service}", f":{port}"]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True) as forward:
            try:
                yield f"http://{re.search(r'127.0.0.1:[0-9]+', forward.stdout.readline())[0]}"
            finally:
                forward.kill()

    def from_file(self, name):
        """A file of `k8s/`, moved to this namespace."""
        text = (ROOT / "k8s" / name).read_text(encoding="utf-8")
        return re.sub(r"(namespace: |kind: Namespace\nmetadata:\n  name: )delta-world\b", rf"\g<1>{self.name}", text)

    def __enter__(self):
        self.kubectl("create", "--filename=-", stdin=self.from_file("namespace.yaml"))
        until(lambda: self.get("serviceaccounts") and self.get("resourcequotas")[0].get("status", {}).get("used"))
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "--wait=false", f"namespace/{self.name}", *self._outside)
