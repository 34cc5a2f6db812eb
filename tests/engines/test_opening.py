import json
import sys

import huggingface_hub.constants
import pytest
from engine_models import open_local, write_model
from scripted import SMOLLM

from delta_world.core.errors import UserError
from delta_world.engines.model_outline import download_model, read_outline


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: folder.rename(folder.with_name("gone")), "no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "JSON"),
        (lambda folder: change_config(folder, model_type="unheard_of"), "unheard_of"),
        (lambda folder: change_config(folder, n_layer=3), "missing or misshapen"),
        (lambda folder: change_config(folder, n_positions=64), "missing or misshapen"),
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("half"), "header"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
    ],
)
def test_a_bad_model_folder_is_refused_in_one_line(tmp_path, spoil, message):
    folder = write_model(tmp_path / "model", "gpt2")
    spoil(folder)
    with pytest.raises(UserError, match=f"^Cannot load the model {folder}: .*{message}") as refusal:
        open_local(str(folder))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["runs/nothing-here", "", "two words"])
def test_a_name_that_cannot_be_found_is_refused(name, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=f"Cannot load the model {name}.*(no such folder|no config.json)"):
        open_local(name)


def test_a_download_is_a_whole_model_in_one_layout(monkeypatch):
    folder = download_model(SMOLLM)
    assert [file.name for file in folder.rglob("*") if file.suffix in (".safetensors", ".onnx")] == [
        "model.safetensors"
    ]
    assert read_outline(folder)[0].chat_template
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert download_model(SMOLLM) == folder
    with pytest.raises(UserError, match="Cannot load the model runs/nothing-here"):
        download_model("runs/nothing-here")


@pytest.mark.parametrize("device", ["gpu", "meta", "", "cuda:x", "cuda:-1", "cuda:99"])
def test_a_bad_device_is_refused(tiny_folder, device):
    with pytest.raises(UserError, match=f"engine.device is '{device}'"):
        open_local(tiny_folder, device=device)


def test_a_missing_train_extra_is_refused(tiny_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"needs torch.*\[train\]"):
        open_local(tiny_folder)
