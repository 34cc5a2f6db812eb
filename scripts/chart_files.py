"""Write the files of `helm/` and `k8s/` that are made from others. Run it after a change to any of these:

- `helm/values.yaml`, whose `# --` comments become the schema's descriptions and `helm/README.md`;
- the settings, whose names the schema lists so that a misspelt one fails at install;
- `grafana/`, which a chart cannot read from outside its own folder;
- the chart's templates, which become the plain manifests.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any, get_origin

import yaml

from delta_world.core.settings import PRESETS
from delta_world.core.settings.schema import KEYS
from delta_world.tasks import TASKSETS

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "helm"

Schema = dict[str, Any]

_SET_BY_CHART = {
    *("arm", "seed", "train.steps", "train.start", "sampler.eager", "kubernetes.events", "kubernetes.job_template"),
    *("nemo.placement", "nemo.gpus", "nemo.port", "nemo.trainer_nodes", "nemo.sampler_nodes", "nemo.ray_address"),
    *("sinks.run_name", "sinks.prometheus_host", "sinks.prometheus_port", "workspace.url", "workspace.cache_dir"),
    *("warm_start.teacher", "tasksets"),
}
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_NAME = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SIZE = {"pattern": r"^[0-9.]+([KMGTP]i?)?$"}


def _closed(properties: Schema, **more: Any) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties, **more}


def _tree(leaves: dict[str, Schema]) -> Schema:
    """The schema of nested objects that have these dotted keys and no others."""
    root = _closed({})
    for key, leaf in leaves.items():
        *groups, last = key.split(".")
        reduce(lambda at, group: at["properties"].setdefault(group, _closed({})), groups, root)["properties"][last] = (
            leaf
        )
    return root


def _settings(prefix: str = "") -> Schema:
    """Names only. The trainer checks the values, which `--set` often gives as text."""
    keys = [key for key in KEYS if key.name.startswith(prefix) and key.name not in _SET_BY_CHART]
    tables = {key.name for key in keys if get_origin(key.field.annotation) is dict}
    return _tree({key.name.removeprefix(prefix): {"type": "object"} if key.name in tables else {} for key in keys})


def _rules() -> dict[str, Schema]:
    """What a default's type does not tell."""
    resources = _closed({"requests": {"type": "object"}, "limits": {"type": "object"}})
    command = {
        "args": {"type": "array", "minItems": 1},
        "after": {"type": "array", "items": {"type": "string"}},
        "gpus": {"type": "integer", "minimum": 0},
        "attempt": {"type": "integer"},
        "resources": resources,
    }
    return {
        "arm": {"pattern": r"^(grpo|grpo-kl|echo-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)$"},
        "steps": {"type": ["integer", "null"], "minimum": 0},
        "preset": {"enum": list(PRESETS)},
        "tasksets": {"items": {"enum": list(TASKSETS)}},
        "tasksetVolume": {
            "properties": {
                "claim": {"type": ["string", "null"]},
                "folder": {"type": ["string", "null"], "pattern": r"^([-\w][-\w.]*(/|$))*$"},
            },
            "additionalProperties": {"type": ["object", "null"]},
        },
        "teacher": {"pattern": r"^(solver|(anthropic|openai):\S+)$"},
        "runSuffix": {"type": ["string", "integer"], "pattern": "^[-A-Za-z0-9_.]*$"},
        "settings": _settings(),
        "image.tag": {"type": ["string", "integer"]},
        "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        "storage.accessMode": {"enum": ["ReadWriteOnce", "ReadWriteMany"]},
        "pool.settings": _settings("workspace."),
        "jobs": {
            "propertyNames": {"pattern": f"^{_NAME}$", "maxLength": 20},
            "additionalProperties": _closed(command, required=["args"], type=["object", "null"]),
        },
        "monitoring.interval": {"pattern": "^[0-9]+[sm]$"},
        **dict.fromkeys(["storage.size", "pool.cache.size", "trainer.shmSize", "monitoring.prometheus.size"], _SIZE),
        **{key: resources for key, _, _ in documented_values() if key.endswith("resources")},
    }


def documented_values() -> Iterator[tuple[str, Any, str]]:
    """The key, the default and the description of each value that has a `# --` comment."""
    text = (CHART / "values.yaml").read_text(encoding="utf-8")
    values, path, description = yaml.safe_load(text), [], None
    for line in text.splitlines():
        if comment := re.match(r" *# -- (.*)", line):
            description = comment[1]
        elif key := re.match(r"( *)(\w+):", line):
            path = [*path[: len(key[1]) // 2], key[2]]
            if description:
                yield ".".join(path), reduce(dict.get, path, values), description
            description = None


def _schema() -> str:
    rules, leaves = _rules(), {"global": {"type": "object"}}
    for key, default, description in documented_values():
        plain = {"type": _TYPES.get(type(default))} | ({"minimum": 0} if type(default) is int else {})
        leaves[key] = {"description": description, **plain, **rules.get(key, {})}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **_tree(leaves)}, indent=2) + "\n"


def _readme() -> str:
    rows = []
    for key, default, description in documented_values():
        shown = json.dumps(default)
        rows.append(f"| `{key}` | {f'`{shown}`' if len(shown) < 45 else 'see `values.yaml`'} | {description} |\n")
    head = "# The chart's values\n\n[Deployment](../docs/deployment.md) says how to use the chart. "
    head += "`scripts/chart_files.py` makes this page from `values.yaml`.\n\n"
    return head + "| Value | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def chart_files() -> dict[Path, str]:
    monitoring = [*(ROOT / "grafana").glob("*.json"), ROOT / "grafana" / "alerts.yaml"]
    copies = {CHART / "files" / path.name: path.read_text(encoding="utf-8") for path in monitoring}
    return {CHART / "values.schema.json": _schema(), CHART / "README.md": _readme(), **copies}


def manifests() -> dict[Path, str]:
    """The volume has a file of its own, so that `kubectl delete -f` on the rest keeps the run folders."""
    files: dict[Path, str] = {}
    for name, values in {"h200": [], "cpu": ["--values", CHART / "values-cpu.yaml"]}.items():
        command = ["helm", "template", "delta-world", CHART, "--namespace=delta-world", "--skip-tests", *values]
        output = subprocess.run(
            [*command, "--set=secrets.tokens=delta-world-tokens"], stdout=subprocess.PIPE, check=True
        )
        objects = sorted(filter(None, yaml.safe_load_all(output.stdout)), key=_order)
        parts: dict[str, list[Any]] = {"volume": [], "run": []}
        for item in objects:
            if (component := item["metadata"]["labels"]["app.kubernetes.io/component"]) != "dashboard":
                parts["volume" if component == "runs" else "run"].append(item)
        for part, items in parts.items():
            text = yaml.dump_all(items, Dumper=_Dumper, explicit_start=True, sort_keys=False, width=120)
            text = text.replace("managed-by: Helm", "managed-by: kubectl")
            files[ROOT / "k8s" / name / f"{part}.yaml"] = f"# Made from the chart by scripts/chart_files.py.\n{text}"
    return files


def _order(item: dict[str, Any]) -> tuple[bool, str, str]:
    """Pods come after all that they need."""
    return item["kind"] in ("Job", "Deployment", "StatefulSet"), item["kind"], item["metadata"]["name"]


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


if __name__ == "__main__":
    for make in (chart_files, manifests):
        for path, text in make().items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
