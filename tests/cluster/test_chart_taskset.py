"""`tasksetVolume`: a user's task set in every pod that needs it."""

import os

import pytest
import yaml
from charts import DIAGNOSE, ROOT, TAUGHT, component_of, render, template

from delta_world.cli.main import build_parser
from delta_world.tasks.own import load_taskset

CLAIM = ("tasksetVolume.claim=lake", "tasksetVolume.folder=tasks/shop/")
MOUNT = {"name": "taskset", "mountPath": "/taskset", "readOnly": True}


@pytest.mark.parametrize(
    ("values", "source", "tasksets"),
    [
        (CLAIM, {"persistentVolumeClaim": {"claimName": "lake", "readOnly": True}}, ["/taskset/tasks/shop"]),
        (
            ("tasksetVolume.configMap.name=shop", "tasksets={study}"),
            {"configMap": {"name": "shop"}},
            ["study", "/taskset"],
        ),
    ],
)
def test_the_pool_serves_it_and_the_run_the_commands_and_the_test_use_it(values, source, tasksets):
    rendered = render(*TAUGHT, DIAGNOSE, *values)
    for pod in rendered.pods():
        volumes = [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] == "taskset"]
        is_needed = component_of(pod) not in ("sampler", "watchdog")
        assert volumes == [{"name": "taskset", **source}] * is_needed
        assert (MOUNT in pod["spec"]["containers"][0].get("volumeMounts", ())) == is_needed
    assert build_parser().parse_args(rendered.container("pool")["args"]).tasksets == tasksets[-1:]
    files = [own["data"]["settings.yaml"] for own in rendered.all("ConfigMap") if "settings.yaml" in own["data"]]
    assert [yaml.safe_load(text)["tasksets"] for text in files] == [tasksets] * 3
    lines = rendered.container("test")["args"][0].splitlines()
    *solves, check = (build_parser().parse_args(line.split()[1:]) for line in lines)
    assert [name for solve in solves for name in solve.tasksets] + [check.taskset] == tasksets


@pytest.mark.parametrize(
    ("values", "told"),
    [
        (["tasksetVolume.folder=shop"], "either `claim` or one volume source"),
        ([*CLAIM, "tasksetVolume.nfs.path=/lake"], "either `claim` or one volume source"),
        (["tasksetVolume.configMap.name=shop", "tasksetVolume.folder=shop"], "at its root"),
        (["tasksetVolume.claim=lake", "tasksetVolume.folder=../runs"], "folder"),
        (["tasksetVolume.claimName=lake"], "claimName"),
    ],
)
def test_a_volume_that_would_not_work_fails_at_install(values, told):
    done = template(*values)
    assert done.returncode != 0 and told in done.stderr


def test_each_pods_copy_of_a_config_map_is_the_same_task_set(tmp_path):
    def digest_in(pod, time):
        """The kubelet writes the files anew for each pod, behind two links."""
        (files := tmp_path / pod / f"..{time}").mkdir(parents=True)
        (tmp_path / pod / "..data").symlink_to(files.name)
        for path in (shop / "forget.yaml", *(shop / "data").iterdir()):
            (files / path.name).write_text(path.read_text().replace("data/", ""))
            os.utime(files / path.name, (time, time))
            (tmp_path / pod / path.name).symlink_to(f"..data/{path.name}")
        [family] = load_taskset(str(tmp_path / pod)).values()
        return family.digest

    shop = ROOT / "examples" / "shop"
    assert digest_in("pool", 1) == digest_in("trainer", 2)
