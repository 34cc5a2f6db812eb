"""Only the number of the release is changed here. Which releases are wrong was found by running each."""

import sys

import pytest
import torch
from engine_models import open_trainer, write_model

from delta_world.core.errors import UserError
from delta_world.core.settings import load_settings
from delta_world.engines.local.network import load_pretrained
from delta_world.preflight.doctor import machine


@pytest.fixture
def install(monkeypatch):
    return lambda version: monkeypatch.setattr(sys.modules["transformers"], "__version__", version)


@pytest.mark.parametrize(
    ("version", "fault"),
    [("5.8.1", "wrong state"), ("5.14.1", "wrong state"), ("5.15.0", "clamps"), ("5.24.1", "clamps")],
)
def test_the_local_engine_refuses_nemotron_under_a_wrong_release(tiny_folder, install, version, fault):
    install(version)
    with pytest.raises(UserError, match=f"transformers {version} computes NemotronH wrongly: .*{fault}.*>=5.25"):
        open_trainer(tiny_folder)


def test_other_models_and_later_releases_open(tiny_folder, tmp_path, install):
    other = write_model(tmp_path, "gpt2")
    install("5.8.1")
    assert open_trainer(other).model.config.model_type == "gpt2"
    install("5.25.0")
    assert open_trainer(tiny_folder).model.config.model_type == "nemotron_h"


def test_the_rehearsal_can_read_an_export_in_nemo_rl_s_image(tiny_folder, install):
    install("5.8.1")
    assert load_pretrained(tiny_folder, torch.device("cpu"))[0].config.model_type == "nemotron_h"


def test_the_versions_check_fails_only_where_transformers_would_compute_nemotron(
    tiny_folder, tmp_path, install, monkeypatch
):
    def status(*overrides):
        return next(machine.checks(load_settings(overrides=overrides), tmp_path / "run")).status

    other = write_model(tmp_path / "other", "gpt2")
    monkeypatch.setattr(machine, "require_nemo", lambda: None)
    install("5.8.1")
    assert [status(), status(f"train.start={tiny_folder}"), status(f"model.name={tiny_folder}")] == ["failed"] * 3
    assert [status(f"train.start={other}"), status("engine.name=nemo", f"train.start={tiny_folder}")] == ["ok"] * 2
    install("5.25.0")
    assert status() == "ok"
