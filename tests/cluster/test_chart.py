import json
import runpy
import subprocess
import sys
import tomllib

import pytest
import yaml
from charts import CHART, CPU, DIAGNOSE, ROOT, component_of, gpus_of, options, render, template
from programs import require

from delta_world.cli.main import build_parser
from delta_world.core.settings import load_settings
from delta_world.training.checks import check_settings

OPERATOR = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]
KEYS = ("secrets.huggingFace=hf", "secrets.wandb=wb", "secrets.teacher=teacher")
EVERYTHING = ("monitoring.bundled=true", DIAGNOSE, *KEYS, "imagePullSecrets[0].name=pull", *OPERATOR)


def settings_of(rendered, tmp_path, component="trainer"):
    (tmp_path / "settings.yaml").write_text(rendered.one("ConfigMap", component)["data"]["settings.yaml"])
    return load_settings(rendered.option(component, "preset"), tmp_path / "settings.yaml")


def job_names(*values):
    return {component_of(job): job["metadata"]["name"] for job in render(*values).all("Job")}


@pytest.mark.parametrize("values", [[], [CPU, "monitoring.bundled=true"]])
def test_the_chart_passes_lint(values):
    assert subprocess.run([require("helm"), "lint", "--strict", CHART, *options(values)]).returncode == 0


def test_the_files_that_are_made_from_others_are_current():
    require("helm")
    script = runpy.run_path(ROOT / "scripts" / "chart_files.py")
    made = script["chart_files"]() | script["manifests"]()
    stale = [str(path) for path, text in made.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run scripts/chart_files.py"
    assert set((CHART / "files").iterdir()) <= set(made)


def test_the_images_have_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert render().container("trainer")["image"] == f"localhost/delta-world-trainer:{version}"


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("arm=gpro", "arm"),
        ("arm=echo-x", "arm"),
        ("sampler.eagr=false", "eagr"),
        ("step=5", "step"),
        ("steps=-1", "steps"),
        ("settings.train.learning_rat=1e-6", "learning_rat"),
        ("settings.arm=grpo-kl", "arm"),
        ("pool.settings.heap=1", "heap"),
        ("runSuffix=../other", "runSuffix"),
        ("jobs.look.arg={report}", "args"),
        ("preset=cpu", "sampler.colocated=true"),
        ("shareWith=delta-world", "another release"),
    ],
)
def test_a_mistake_fails_at_install_and_is_named(value, named):
    done = template(value)
    assert done.returncode != 0 and named in done.stderr


@pytest.mark.parametrize("arm", ["grpo", "grpo-kl", "echo-0.005", "echo-2e-2"])
def test_the_trainer_accepts_the_charts_settings(arm, tmp_path):
    rendered = render(f"arm={arm}")
    settings = settings_of(rendered, tmp_path)
    check_settings(settings)
    assert (settings.arm, settings.engine.name, settings.nemo.placement) == (arm, "nemo", "own_node")
    assert settings.sampler.eager and not settings.sampler.prefix_caching
    assert rendered.option("trainer", "out") == f"/runs/delta-world-{arm}-seed42"


def test_values_reach_the_settings_whatever_their_type(tmp_path):
    (tmp_path / "values.yaml").write_text("seed: 12345678\nsteps: 0\nsettings: {guard: {stops: false}}\n")
    values = ["sampler.eager=false", "settings.train.learning_rate=2e-6", "settings.guard.rules.entropy=off", "start=a"]
    settings = settings_of(render(f"--values={tmp_path / 'values.yaml'}", *values), tmp_path)
    assert (settings.seed, settings.train.steps, settings.train.learning_rate) == (12345678, 0, 2e-6)
    assert (settings.sampler.eager, settings.guard.stops, settings.guard.rules) == (False, False, {"entropy": "off"})
    assert settings.train.start.parts[1:] == ("runs", "a")


def test_every_pod_runs_a_command_that_exists():
    rendered = render(*EVERYTHING)
    for component in ("pool", "sampler", "command"):
        given = build_parser().parse_args(rendered.container(component)["args"])
        load_settings(overrides=getattr(given, "overrides", []))
    for component in ("trainer", "watchdog"):
        container = rendered.container(component)
        usage = subprocess.check_output([sys.executable, "-m", container["command"][-1], "--help"], text=True)
        assert all(f"{argument.partition('=')[0]} " in usage for argument in container["args"])


@pytest.mark.parametrize(
    ("values", "gpus"),
    [((), {"trainer": 1, "sampler": 1}), (("sampler.colocated=true",), {"trainer": 1}), ((CPU,), {})],
)
def test_only_the_trainer_and_the_sampler_take_gpus_and_a_watchdog_comes_with_them(values, gpus):
    rendered = render(*values)
    assert {component_of(pod): gpus_of(pod) for pod in rendered.pods() if gpus_of(pod)} == gpus
    assert len(rendered.all("Deployment", "watchdog")) == bool(gpus)


@pytest.mark.parametrize(
    "value", ["arm=echo-0.02", "steps=120", "trainer.attempt=2", "image.tag=next", "sampler.resources.limits.cpu=9"]
)
def test_a_change_to_the_run_replaces_both_jobs(value):
    assert not set(job_names(value).values()) & set(job_names().values())


def test_a_change_elsewhere_leaves_the_jobs_alone():
    assert job_names("pool.replicas=9", "monitoring.bundled=true", DIAGNOSE).items() > job_names().items()


def test_releases_have_no_name_and_no_folder_in_common_however_long_their_names():
    one, other = (render(*EVERYTHING, release=f"{'x' * 50}.{end}") for end in "ab")
    names = [(item["kind"], item["metadata"]["name"]) for item in one + other]
    assert len(set(names)) == len(names) and max(len(name) for _, name in names) <= 63
    assert one.option("trainer", "out") != other.option("trainer", "out")


def test_a_sharing_release_uses_the_pool_volume_and_token_of_the_other(tmp_path):
    first, second = render(*EVERYTHING), render("shareWith=delta-world", "monitoring.bundled=true", release="echo")
    assert not [item for item in second if component_of(item) in ("pool", "runs", "tokens", "prometheus", "grafana")]
    assert settings_of(second, tmp_path).workspace.url == "kubernetes://lab/delta-world-pool"
    for kind, component in [("PersistentVolumeClaim", "runs"), ("Secret", "tokens")]:
        assert f'"{first.one(kind, component)["metadata"]["name"]}"' in json.dumps(second.pod("trainer"))


def test_the_volumes_with_results_outlive_the_release():
    claims = render(*EVERYTHING).all("PersistentVolumeClaim")
    assert [claim["metadata"]["annotations"]["helm.sh/resource-policy"] for claim in claims] == ["keep", "keep"]


def test_keys_reach_only_the_pods_that_need_them():
    def secrets(pod):
        [container] = pod["spec"]["containers"]
        keys = [variable.get("valueFrom", {}).get("secretKeyRef") for variable in container.get("env", [])]
        return {key["key"] for key in keys if key} | {e["secretRef"]["name"] for e in container.get("envFrom", [])}

    rendered, trusted = render(*EVERYTHING), {"HF_TOKEN", "WANDB_API_KEY", "teacher", "pool", "ray"}
    assert {component_of(pod): secrets(pod) for pod in rendered.pods()} == {
        **{"trainer": trusted, "command": trusted, "pool": {"pool"}, "test": {"pool"}, "sampler": {"ray"}},
        **{"grafana": {"admin-password"}, "prometheus": set(), "watchdog": set()},
    }
    with_api = {component_of(pod) for pod in rendered.pods() if pod["spec"].get("automountServiceAccountToken", True)}
    assert with_api == {"trainer", "command", "watchdog", "prometheus"}


def test_every_pod_has_the_pull_secrets_no_service_links_and_what_a_quota_demands():
    for pod in render(*EVERYTHING).pods():
        assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}] and pod["spec"]["enableServiceLinks"] is False
        assert set(pod["spec"]["containers"][0]["resources"]["requests"]) == {"cpu", "memory"}


def test_the_operators_objects_come_only_where_it_is_and_the_dashboards_always():
    plain, operated = render(), render(*EVERYTHING)
    assert not [item for item in plain if item["apiVersion"].startswith("monitoring.")]
    alerts = yaml.safe_load((ROOT / "grafana" / "alerts.yaml").read_text(encoding="utf-8"))
    assert operated.one("PrometheusRule", "monitoring")["spec"] == alerts
    assert yaml.safe_load(operated.one("ConfigMap", "prometheus")["data"]["alerts.yaml"]) == alerts
    scraped = [endpoint["port"] for endpoint in operated.one("ServiceMonitor", "monitoring")["spec"]["endpoints"]]
    assert scraped == [operated.one("Service", name)["spec"]["ports"][0]["name"] for name in ("pool", "trainer")]
    shipped = {name: json.loads(text) for m in plain.all("ConfigMap", "dashboard") for name, text in m["data"].items()}
    assert shipped == {f"delta-world-{p.name}": json.loads(p.read_bytes()) for p in (ROOT / "grafana").glob("*.json")}
    assert {item["metadata"]["labels"]["grafana_dashboard"] for item in plain.all("ConfigMap", "dashboard")} == {"1"}


def test_a_command_runs_among_the_run_folders_and_diagnose_takes_gpus_only_in_its_rows(tmp_path):
    report = render("trainer.enabled=false", "jobs.look.args={report,a,b}")
    assert [component_of(job) for job in report.all("Job")] == ["command"]
    assert (report.container("command")["args"], report.container("command")["workingDir"]) == (
        ["report", "a", "b"],
        "/runs",
    )
    diagnose = render("trainer.enabled=false", DIAGNOSE)
    assert [gpus_of(pod) for pod in diagnose.pods() if component_of(pod) == "command"] == [0, 1]
    assert settings_of(diagnose, tmp_path, "command").kubernetes.job_template.name == "row.yaml"
    assert diagnose.all("Deployment", "watchdog")


def test_extra_objects_may_hold_templates():
    extra = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "{{ .Release.Name }}-limits"}}
    [made] = render(f"--set-json=extraObjects={json.dumps([extra])}").all("LimitRange")
    assert made["metadata"]["name"] == "delta-world-limits"
