"""The chart, rendered by the real Helm."""

import subprocess
from functools import cache
from pathlib import Path

import yaml
from programs import require

ROOT = Path(__file__).parent.parent
CHART = ROOT / "helm"
CPU = f"--values={CHART / 'values-cpu.yaml'}"
DIAGNOSE = "jobs.ablate.args={diagnose,--out,ablation}"
TAUGHT = (
    "teacher=anthropic:claude-haiku-5-5",
    "secrets.anthropic=claude",
    *(f"settings.api.{setting}" for setting in ("max_dollars=5", "input_price=1", "output_price=5")),
)


def options(values):
    """Options stay as they are, and `KEY=VALUE` becomes `--set`."""
    return [value if value.startswith("--") else f"--set={value}" for value in values]


def template(*values, release="delta-world"):
    command = [require("helm"), "template", release, CHART, "--namespace=lab", *options(values)]
    return subprocess.run(command, capture_output=True, text=True)


class Rendered(list):
    def all(self, kind, component=None):
        return [item for item in self if item["kind"] == kind and component in (None, component_of(item))]

    def one(self, kind, component):
        [item] = self.all(kind, component)
        return item

    def pods(self):
        """Every pod or template of one, those that `diagnose` makes too."""
        rows = [yaml.safe_load(m["data"]["row.yaml"]) for m in self.all("ConfigMap") if "row.yaml" in m["data"]]
        owners = [*self.all("Job"), *self.all("Deployment"), *self.all("StatefulSet"), *rows]
        return [owner["spec"]["template"] for owner in owners] + self.all("Pod")

    def pod(self, component):
        return next(pod for pod in self.pods() if component_of(pod) == component)

    def container(self, component):
        [container] = self.pod(component)["spec"]["containers"]
        return container

    def option(self, component, name):
        [value] = [arg.partition("=")[2] for arg in self.container(component)["args"] if arg.startswith(f"--{name}=")]
        return value


@cache
def render(*values, release="delta-world"):
    done = template(*values, release=release)
    assert done.returncode == 0, done.stderr
    return Rendered(filter(None, yaml.load_all(done.stdout, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))


def component_of(item):
    return item["metadata"].get("labels", {}).get("app.kubernetes.io/component")


def gpus_of(pod):
    return sum(int(c["resources"].get("limits", {}).get("nvidia.com/gpu", 0)) for c in pod["spec"]["containers"])
