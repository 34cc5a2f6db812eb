import logging
from functools import partial

import pytest
import torch
import transformers
from engine_models import TEMPLATE, mixed_batch, open_local, open_trainer, weights_of, write_model

from delta_world.core.engine import SampleRequest
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.engine import OptimizerSettings


@pytest.mark.parametrize("architecture", ["nemotron_h", "gpt2"])
def test_a_loaded_engine_goes_on_exactly_as_the_saved_one(architecture, tmp_path):
    first = open_trainer(write_model(tmp_path / "first", architecture))
    second = open_trainer(write_model(tmp_path / "second", architecture, seed=1))
    batches = [mixed_batch(first, seed=seed) for seed in range(3)]
    first.update(batches[0], 1e-3)
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    for batch in batches[1:]:
        assert first.update(batch, 1e-3) == second.update(batch, 1e-3)
    assert torch.equal(weights_of(first), weights_of(second))


def test_loading_keeps_the_optimizers_present_settings(trainer, tiny_folder, tmp_path):
    trainer.save(tmp_path)
    frozen = open_trainer(tiny_folder, OptimizerSettings(eps=1e12))
    frozen.load(tmp_path)
    frozen.update(mixed_batch(frozen), 1e-2)
    torch.testing.assert_close(weights_of(frozen), weights_of(trainer))


@pytest.mark.parametrize("architecture", ["nemotron_h", "gpt2"])
def test_an_export_is_a_stock_model_with_its_tokenizer_and_template(architecture, tmp_path):
    trainer = open_trainer(write_model(tmp_path / "start", architecture), gradient_checkpointing=True)
    trainer.update(mixed_batch(trainer), 1e-2)
    trainer.export(tmp_path / "out")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    tokens = tokenizer.apply_chat_template([{"role": "user", "content": "w7 w9"}], return_tensors="pt")["input_ids"]
    assert tokenizer.chat_template == TEMPLATE and tokens.tolist() == [[7, 9]]
    torch.testing.assert_close(model(tokens).logits, trainer.model(tokens).logits)


def flip_a_weight(path):
    weight = torch.load(path)["weights"]["lm_head.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "engine.pt is missing"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "is damaged"),
        (flip_a_weight, "is damaged: a checksum"),
        (lambda path: torch.save({**torch.load(path), "version": 2}, path), "format version 2"),
        (lambda path: torch.save([1], path), "format version None"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_changes_nothing(trainer, tmp_path, spoil, message):
    trainer.save(tmp_path)
    trainer.update(mixed_batch(trainer), 1e-2)
    before = weights_of(trainer)
    spoil(tmp_path / "engine.pt")
    with pytest.raises(UserError, match=message):
        trainer.load(tmp_path)
    assert torch.equal(weights_of(trainer), before)


@pytest.mark.parametrize(
    ("other", "part"),
    [({"architecture": "gpt2"}, "architecture"), ({"intermediate_size": 8}, "shape"), ({"word": "x"}, "vocabulary")],
)
def test_another_models_checkpoint_is_refused(trainer, tmp_path, other, part):
    open_trainer(write_model(tmp_path / "other", **other)).save(tmp_path / "saved")
    with pytest.raises(UserError, match=f"of another model: its {part}"):
        trainer.load(tmp_path / "saved")


@pytest.mark.parametrize(("method", "name"), [("save", "engine.pt"), ("export", "tokenizer.json")])
def test_a_full_disk_is_named(trainer, tmp_path, method, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(InfrastructureError, match=r"Cannot write the model .*No space left"):
        getattr(trainer, method)(tmp_path)


def test_a_reference_with_another_vocabulary_is_refused(trainer, tmp_path):
    with pytest.raises(UserError, match="vocabulary"):
        trainer.load_reference(write_model(tmp_path, word="x"))


async def test_an_engine_prints_nothing_and_keeps_to_its_threads(tiny_folder, tmp_path, capfd, monkeypatch, request):
    transformers.logging.set_verbosity_info()
    transformers.logging.enable_progress_bar()
    monkeypatch.setattr(logging.getLogger("transformers"), "handlers", [logging.StreamHandler()])
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    engine, threads = open_local(tiny_folder, threads=3), set()
    engine.trainer.model.lm_head.register_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    await engine.sampler.sample(SampleRequest([1, 2], 3, 0.6, frozenset(), 0))
    engine.trainer.update(mixed_batch(engine.trainer, lengths=[5]), 1e-3)
    engine.trainer.export(tmp_path)
    assert (capfd.readouterr(), threads) == (("", ""), {3})
