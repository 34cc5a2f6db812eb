"""What `--dry-run` estimates, and what `doctor` makes of the same figures."""

import re
import runpy
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest
import torch
import transformers
from engine_models import write_model

from delta_world.cli.main import main
from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.core.settings import PRESETS, Settings, load_settings
from delta_world.engines import open_engine
from delta_world.engines.model_shape import KNOWN_SHAPES, read_shape
from delta_world.preflight.doctor import GIB, check_machine, machine
from delta_world.preflight.estimate import estimate, trainer_bytes

SHAPES = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "random_model.py")["SHAPES"]


def shape_of(preset):
    return KNOWN_SHAPES[load_settings(preset).model.name]


def figure(pattern, preset, *overrides):
    return float(re.search(pattern, "\n".join(estimate(load_settings(preset, overrides=overrides))))[1])


def test_the_known_shapes_are_those_of_the_configurations(tmp_path):
    configs = {
        preset: transformers.AutoConfig.for_model(**SHAPES[name])
        for preset, name in [("h200", "4b"), ("gpu", "qwen3-4b")]
    }
    configs["pretrained"] = transformers.AutoConfig.from_pretrained(load_settings("pretrained").model.name)
    for preset, config in configs.items():
        config.save_pretrained(tmp_path / preset)
        assert read_shape(tmp_path / preset) == shape_of(preset)


def test_the_adapters_size_is_pefts(tmp_path):
    model = write_model(tmp_path)
    with closing(open_engine(model, Settings(model={"lora_rank": 3}, engine={"device": "cpu"}))) as engine:
        assert engine.trainer.model.num_parameters(only_trainable=True) == 3 * read_shape(model).adapter


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_estimated_without_torch_in_comments(preset, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["train", "--dry-run", "--preset", preset]) == 0
    (tmp_path / "resolved.yaml").write_text(out := capsys.readouterr().out)
    assert re.search(r"# Estimates, not measurements:\n# memory  \d.*\n# time    \d.*\n# cost    .*\n$", out)
    assert load_settings(config=tmp_path / "resolved.yaml").train == load_settings(preset).train


def test_a_model_that_cannot_be_read_is_no_failure(capsys):
    assert main(["train", "--dry-run", "--preset=gpu", "--set=model.name=/no/such\nseed: 1"]) == 0
    assert capsys.readouterr().out.endswith("the model /no/such\\nseed: 1 could not be read.\n")


@pytest.mark.parametrize(("tasksets", "kinds"), [("study", 14), ("operations", 16)])
def test_the_guides_demonstrations_are_played_and_learned_from_at_every_step(tasksets, kinds):
    run = f"tasksets={tasksets}", "train.prompts=2", "guide.demonstrations=10"
    plain, guided = (figure(r"steps of (\d+) s", "h200", *run, f"guide.enabled={on}") for on in (False, True))
    assert guided - plain == pytest.approx(kinds * 10 * (1 / 16 + 15.9 / 64), abs=1)


def test_it_gives_back_the_measured_figures_and_follows_the_settings():
    bare, fast = ["eval.enabled=false", "train.steps=900"], ["sampler.eager=false", "sampler.prefix_caching=true"]
    assert figure(r"memory  ([\d.]+) GiB", "h200") == pytest.approx(103, rel=0.02)
    assert figure(r"time    ([\d.]+) h", "h200", *bare) == pytest.approx(25, rel=0.02)
    assert figure(r"cost    \$(\d+)", "h200", *bare, *fast) == pytest.approx(85, rel=0.02)
    assert figure(r"cost    \$(\d+)", "h200", *bare, *fast, "nemo.placement=own_gpu") == pytest.approx(170, rel=0.02)
    overlapped = "nemo.placement=own_gpu", "train.overlap=true"
    assert figure(r"steps of (\d+) s", "h200", *fast, *overlapped) == 39
    assert figure(r"stops at \$(\d+)", "h200", *bare) == 100
    assert trainer_bytes(load_settings("gpu"), shape_of("gpu")) < 22 * GIB


@pytest.mark.parametrize(
    ("overrides", "line"),
    [
        ([], "ok      L4"),
        (["sampler.sleep=false"], "warning an update may take 13.2 GiB, and L4 has 3.3 GiB for it"),
        (["sampler.gpu_memory=0.3"], "warning vLLM needs about 9.6 GiB"),
        (["model.lora_rank=0"], "failed  the model and its optimizer take 59.9 GiB"),
    ],
)
def test_doctor_knows_what_fits_in_24_gb(overrides, line, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(machine, "_gpus", lambda: [("L4", 22 * GIB)])
    monkeypatch.setattr(machine, "pick_device", torch.device)
    settings = load_settings("gpu", overrides=[*overrides, "doctor.skip=versions,memory,disk"])
    with suppress(UserError):
        check_machine(settings, tmp_path, Progress())
    assert f"check gpus      {line}" in capsys.readouterr().out
