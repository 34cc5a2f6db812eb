"""The nemo engine's own logic, with no NeMo RL. tests/nemo has the same engine on the real one."""

import json
import shutil
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from engine_models import everything, example, mixed_batch, open_trainer, weights_of
from lab import distance
from nemo_lab import STOP, nemo_settings, write_chat_model
from safetensors.torch import load_file, save_file

from delta_world.core.engine import Batch, Sample, SampleRequest, ScoreRequest
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.engines import open_engine
from delta_world.engines.nemo import deadline
from delta_world.engines.nemo.deadline import Log, attempt, cause
from delta_world.engines.nemo.engine import open_nemo
from delta_world.engines.nemo.model_files import ModelFiles


class Workers:
    """Notes what it is asked, and scores with a real model."""

    replicas = 4

    def __init__(self, config, settings, model):
        self.calls = []
        self.model = open_trainer(model.folder).model
        self.weights = load_file(model.folder / "model.safetensors")

    def __getattr__(self, name):
        return lambda **details: self.calls.append(" ".join([name, *(f"{k}={v}" for k, v in details.items())]))

    def require_sampler(self):
        pass

    def in_trainer(self, what, function, **arguments):
        self.calls.append(" ".join([function.__name__, *(str(v) for k, v in arguments.items() if k != "path")]))
        if "path" in arguments:
            bridge = SimpleNamespace(export_hf_weights=lambda *_, **__: self.weights.items())
            function(
                SimpleNamespace(megatron_bridge=bridge, model=None, rank=0, refit_conversion_tasks=[]), **arguments
            )

    async def generate(self, request):
        self.calls.append(f"generate {len(request.tokens)}")
        return Sample([STOP], [-1.0], stopped=True)

    @torch.no_grad()
    def score(self, tensors, reference):
        self.calls.append(f"score {tuple(tensors['input_ids'].shape)}")
        logprobs = (self.model(tensors["input_ids"]).logits / 0.6).log_softmax(-1)
        return torch.nn.functional.pad(logprobs[:, :-1].gather(2, tensors["input_ids"][:, 1:, None])[..., 0], (1, 0))

    def train(self, tensors, loss):
        rows = [loss(self.score(tensors, False)[[i], 1:], {k: v[[i]] for k, v in tensors.items()})[1] for i in range(4)]
        self.calls[-4:] = [f"train {tensors['sample_mask'].tolist()}"]
        return {"all_mb_metrics": {name: [row[name] for row in rows] for name in rows[0]}, "grad_norm": torch.ones(1)}

    def save(self, weights_path, optimizer_path):
        self.calls.append(f"save {bool(optimizer_path)}")
        Path(weights_path).mkdir()
        Path(weights_path, "shard").write_text("weights")

    def take(self):
        calls, self.calls = self.calls, []
        return calls


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def opened(model, tmp_path):
    def open_with(*overrides):
        engine = open_nemo(model, nemo_settings(f"nemo.scratch_dir={tmp_path}/scratch", *overrides), Workers)
        return engine, engine.trainer._workers

    return open_with


def lesson(temperature=0.6):
    return Batch([example([3, 4, 5], w_predict=[0, 1, 1])], temperature)


TURN = SampleRequest([7, 8], 8, 0.6, frozenset({STOP}), seed=0)


async def test_a_shared_gpu_is_handed_over_only_when_needed(opened, tmp_path):
    engine, workers = opened()
    await engine.sampler.sample(TURN)
    assert workers.take() == ["start", "transfer_weights", "generate 2"]
    for _ in range(2):
        engine.trainer.score([everything([3, 4])], 0.6)
    assert workers.take() == ["rest_sampler", "prepare_trainer training=False", "score (4, 64)", "score (4, 64)"]
    engine.trainer.update(lesson(), 1e-3)
    engine.sampler.sync_weights()
    engine.sampler.sync_weights()  # A second transfer would read weights that have left the GPU.
    assert workers.take() == [
        "prepare_trainer training=True",
        "set_learning_rate 0.001",
        "train [1.0, 0.0, 0.0, 0.0]",
        "transfer_weights",
    ]
    engine.trainer.save(tmp_path / "state")
    engine.trainer.export(tmp_path / "model")
    await engine.sampler.sample(TURN)
    wanted = ["rest_sampler", "prepare_trainer training=True", "save True", "write_weights", "wake_sampler"]
    assert workers.take() == [*wanted, "generate 2"]


async def test_every_sample_has_the_version_of_the_last_sync(opened):
    engine, workers = opened()
    for version in (3, 4):
        engine.sampler.sync_weights(version)
        for turn in (TURN, replace(TURN, max_new_tokens=0)):
            assert (await engine.sampler.sample(turn)).weights_version == version
    assert workers.take() == ["start", "transfer_weights", "generate 2", "generate 2"]


def test_a_sampler_on_its_own_gpu_is_never_woken(opened):
    engine, workers = opened("nemo.placement=own_gpu")
    engine.sampler.sync_weights()
    engine.trainer.score([everything([3, 4])], 0.6)
    workers.take()
    engine.sampler.sync_weights()
    assert workers.take() == []


async def test_under_overlap_the_sampler_is_left_alone_until_it_is_given_weights(opened):
    engine, workers = opened("nemo.placement=own_gpu", "train.overlap=true")
    engine.sampler.sync_weights(1)
    assert workers.take() == ["start", "transfer_weights", "rest_sampler"]
    for _ in range(2):
        engine.trainer.update(lesson(), 1e-3)
        assert (await engine.sampler.sample(TURN)).weights_version == 1
    each = ["set_learning_rate 0.001", "train [1.0, 0.0, 0.0, 0.0]", "generate 2"]
    assert workers.take() == ["prepare_trainer training=True", *each, *each]
    engine.sampler.sync_weights(2)
    assert workers.take() == ["transfer_weights", "rest_sampler"]


def test_the_trainer_s_temperature_follows_the_batch(opened):
    engine, workers = opened()
    for temperature in (0.6, 1.0, 1.0, 0.6):
        engine.trainer.update(lesson(temperature), 1e-3)
    assert [call for call in workers.take() if "temperature" in call] == ["set_temperature 1.0", "set_temperature 0.6"]


def test_scores_and_losses_are_the_local_engine_s(opened, model):
    (engine, workers), local = opened(), open_trainer(model)
    requests = [ScoreRequest(np.arange(3, 3 + length), np.arange(length) % 2 == 1) for length in (70, 2, 9)]
    for ours, theirs in zip(engine.trainer.score(requests, 0.6), local.score(requests, 0.6), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    batch = mixed_batch(local, lengths=(40, 7, 23))
    batch.examples.insert(1, example(range(150), w_policy=1))  # No advantage, as when a whole group fails.
    ours, theirs = engine.trainer.update(batch, 0.0), local.update(batch, 0.0)
    for term in ("loss", "policy_loss", "predict_loss", "kl_loss"):
        assert getattr(ours, term) == pytest.approx(getattr(theirs, term), abs=1e-5)
    assert workers.take()[-1] == "train [1.0, 1.0, 1.0, 0.0]"


def test_a_batch_with_no_weight_leaves_the_optimizer_alone(opened, tmp_path):
    engine, workers = opened()
    assert engine.trainer.update(Batch([example([3, 4], w_policy=1)], 0.6), 1e-3).grad_norm == 0
    engine.trainer.save(tmp_path / "state")
    assert workers.take()[1:] == ["prepare_trainer training=True", "save False"]


def test_the_workers_start_once_for_the_rehearsal_the_warm_start_and_a_resumed_run(opened, tmp_path):
    engine, workers = opened()
    engine.trainer.update(lesson(), 1e-3)
    engine.trainer.save(tmp_path / "state")
    other = write_chat_model(tmp_path / "other", seed=1)
    engine.trainer.reset(other, nemo_settings().optimizer)
    engine.trainer.export(tmp_path / "start")
    assert distance(tmp_path / "start", other) == 0
    engine.trainer.save(tmp_path / "fresh")
    engine.trainer.load_reference(tmp_path / "start")
    engine.trainer.load(tmp_path / "state")
    engine.sampler.sync_weights()
    engine.trainer.save(tmp_path / "again")
    calls = [call for call in workers.take() if not call.startswith(("prepare", "set_", "train", "rest_"))]
    assert [call.split()[0] if call.startswith("load_weights") else call for call in calls] == [
        *("start", "save True", "load_weights", "save False", "keep_reference"),
        *(f"load_checkpoint {tmp_path}/state/weights {tmp_path}/state/optimizer", "transfer_weights", "save True"),
    ]


def test_a_nemotron_h_is_read_and_written_under_nvidia_s_names(model, tmp_path):
    """transformers 5.8.1 names the embeddings otherwise, and later versions the types of layer."""
    old = shutil.copytree(model, tmp_path / "old")
    weights = {n.replace(".embeddings.", ".embedding."): w for n, w in load_file(model / "model.safetensors").items()}
    save_file(weights, old / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((old / "config.json").read_text()) | {"auto_map": {"AutoConfig": "absent.Config"}}
    (old / "config.json").write_text(json.dumps(config))
    open_trainer(model).export(tmp_path / "local")
    for folder in (ModelFiles(old, tmp_path / "nemo").folder, tmp_path / "local"):
        found = json.loads((folder / "config.json").read_text())
        assert not {"auto_map", "layers_block_type", "mtp_layers_block_type"} & set(found)
        assert len(found["hybrid_override_pattern"]) == found["num_hidden_layers"] == len(config["layers_block_type"])
        assert "backbone.embeddings.weight" in load_file(folder / "model.safetensors")
        assert torch.equal(weights_of(open_trainer(folder)), weights_of(open_trainer(model)))
    assert json.loads((old / "config.json").read_text()) == config
    assert set(load_file(old / "model.safetensors")) == set(weights)


def test_the_reference_is_the_model_that_was_opened(opened, model, tmp_path):
    engine, _ = opened()
    with pytest.raises(UserError, match="is another"):
        engine.trainer.load_reference(write_chat_model(tmp_path / "other", seed=1))
    with pytest.raises(InfrastructureError, match="before it was loaded"):
        engine.trainer.score([everything([3, 4])], 0.6, reference=True)
    engine.trainer.update(lesson(), 1e-3)
    with pytest.raises(InfrastructureError, match="after an update"):
        engine.trainer.load_reference(model)


def test_a_damaged_checkpoint_is_refused_before_anything_stops(opened, model, tmp_path):
    engine, workers = opened()
    engine.trainer.save(tmp_path / "state")
    workers.take()
    (tmp_path / "state/weights/shard").write_text("cut")
    with pytest.raises(UserError, match="damaged: weights/shard"):
        engine.trainer.load(tmp_path / "state")
    open_trainer(model).save(tmp_path / "local")
    with pytest.raises(UserError, match="no checkpoint of the nemo engine"):
        engine.trainer.load(tmp_path / "local")
    assert workers.take() == []


def test_an_export_is_whole_or_an_error(opened, tmp_path):
    engine, workers = opened()
    engine.trainer.update(lesson(), 1e-3)
    workers.weights["lm_head.weight"] *= 2
    engine.trainer.export(tmp_path / "model")
    exported = open_trainer(tmp_path / "model")
    assert torch.equal(exported.model.lm_head.weight, 2 * workers.model.lm_head.weight)
    assert exported.tokenizer.chat_template == engine.trainer.tokenizer.chat_template
    del workers.weights["lm_head.weight"]
    with pytest.raises(InfrastructureError, match=r"missing or misshapen \(lm_head\.weight\)"):
        engine.trainer.export(tmp_path / "broken")


def test_nothing_is_left_in_the_scratch_folder(opened, tmp_path):
    with closing(opened()[0]) as engine:
        engine.sampler.sync_weights()
    with pytest.raises(InfrastructureError, match="closed"):
        engine.sampler.sync_weights()
    with pytest.raises(UserError, match="no such folder"):
        open_nemo(tmp_path / "absent", nemo_settings(f"nemo.scratch_dir={tmp_path}/scratch"), Workers)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_without_nemo_rl_the_image_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "nemo_rl", None)
    with pytest.raises(UserError, match=r"nemo-rl:v0\.7\.0"):
        open_engine(model, nemo_settings())


def test_work_that_hangs_is_given_up_and_only_its_output_is_taken(tmp_path, capsys):
    log, printed, release = Log(tmp_path / "nemo.log"), threading.Event(), threading.Event()

    def hang():
        sys.stdout.write = sys.stdout.write  # What importing wandb does.
        print("theirs")
        printed.set()
        release.wait()

    outcome = attempt("The work", hang, 0, log)
    printed.wait()
    print("ours")
    assert (outcome.done(), log.path.read_text(), capsys.readouterr().out) == (False, "theirs\n", "ours\n")
    release.set()


def test_long_work_says_that_it_goes_on(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(deadline, "_QUIET_S", 0.01)
    told = threading.Event()
    monkeypatch.setattr(deadline._log, "filters", [lambda record: told.set() or True])
    assert attempt("The workers' start", told.wait, 60, Log(tmp_path / "nemo.log")).result()
    assert "The workers' start has taken 0 s so far" in caplog.text


def test_the_cause_is_picked_out_of_a_worker_s_traceback():
    text = (
        "\x1b[36mray::Worker.train()\x1b[39m\n  File 'x.py'\ntorch.OutOfMemoryError: CUDA out of memory. Tried 4 GiB.\n"
    )
    assert cause(RuntimeError(text)).startswith("torch.OutOfMemoryError: CUDA out of memory. Tried 4 GiB. Set engine.")
    assert cause(RuntimeError("The actor died\nclass_name: Worker")) == "The actor died."
