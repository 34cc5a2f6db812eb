"""LoRA on the local engine, with real peft."""

import asyncio
import json
from contextlib import ExitStack, closing

import numpy as np
import peft
import pytest
import torch
from engine_models import everything, gradient_of, mixed_batch, multi_turn_gap, random_prompts, weights_of, write_model
from lab import column, distance
from transformers import AutoModelForCausalLM

from delta_world.core.errors import UserError
from delta_world.core.settings import Settings, load_settings
from delta_world.engines import open_engine
from delta_world.engines.local import lora, network
from delta_world.training.export import export

TOKENS = list(range(5, 45))


@pytest.fixture
def open_lora():
    with ExitStack() as engines:

        def opened(model, rank=4, seed=0, **engine):
            settings = Settings(model={"lora_rank": rank}, seed=seed, engine={"device": "cpu", "threads": 1, **engine})
            return engines.enter_context(closing(open_engine(model, settings)))

        yield opened


def scores(trainer, **options):
    return trainer.score([everything(TOKENS)], 1.0, **options)[0][1:]


def scores_of(model):
    tokens = torch.tensor(TOKENS)
    logprobs = model.eval()(tokens[None]).logits[0, :-1].float().log_softmax(-1)
    return logprobs.gather(1, tokens[1:, None])[:, 0].detach().numpy()


def step(trainer, rate=1e-2):
    return trainer.update(mixed_batch(trainer), rate)


@pytest.mark.parametrize("architecture", ["nemotron_h", "gemma2", "gpt2"])
def test_the_sampler_the_merged_model_and_the_adapter_are_the_trained_policy(architecture, open_lora, tmp_path):
    base = write_model(tmp_path / "base", architecture)
    engine = open_lora(base)
    trainer, before = engine.trainer, scores(engine.trainer)
    assert before == pytest.approx(scores_of(AutoModelForCausalLM.from_pretrained(base)), abs=1e-4)
    step(trainer)
    after = scores(trainer)
    assert np.abs(after - before).mean() > 0.05
    assert asyncio.run(multi_turn_gap(engine, random_prompts((2, 19)), turns=2, new_tokens=5)) < 1e-3

    trainer.export(tmp_path / "out")
    assert np.array_equal(scores(trainer), after) and np.array_equal(scores(trainer, reference=True), before)
    assert scores_of(AutoModelForCausalLM.from_pretrained(tmp_path / "out")) == pytest.approx(after, abs=1e-3)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out" / "adapter")
    assert scores_of(adapted) == pytest.approx(after, abs=1e-4)


def test_after_sft_the_reference_is_the_sft_checkpoint(tiny_folder, open_lora, tmp_path):
    trainer = open_lora(tiny_folder).trainer
    step(trainer)
    tuned = scores(trainer)
    trainer.export(tmp_path)
    with pytest.raises(UserError, match="the reference model is the adapter's base"):
        trainer.load_reference(tmp_path)
    trainer.reset(tmp_path, Settings().optimizer)
    trainer.load_reference(tmp_path)
    fresh = open_lora(tmp_path).trainer
    for each in (trainer, fresh):
        assert scores(each, reference=True) == pytest.approx(tuned, abs=1e-3)
        step(each)
        assert scores(each, reference=True) == pytest.approx(tuned, abs=1e-3)
    assert np.abs(scores(trainer) - tuned).mean() > 0.05
    assert torch.equal(weights_of(trainer), weights_of(fresh))


def test_a_checkpoint_holds_only_the_adapter_and_resumes_exactly(tiny_folder, open_lora, tmp_path):
    first, second = open_lora(tiny_folder).trainer, open_lora(tiny_folder, seed=1).trainer
    assert not torch.equal(weights_of(first), weights_of(second))
    step(first)
    first.save(tmp_path)
    second.load(tmp_path)
    assert step(first) == step(second) and torch.equal(weights_of(first), weights_of(second))
    assert all(".lora_" in name for name in torch.load(tmp_path / "engine.pt")["weights"])
    other = write_model(tmp_path / "other", seed=1)
    for model, rank, part in ((other, 4, "base model"), (tiny_folder, 8, "shape"), (tiny_folder, 0, "shape")):
        with pytest.raises(UserError, match=f"its {part} is different"):
            open_lora(model, rank).trainer.load(tmp_path)


def test_gradient_checkpointing_and_chunks_of_logits_leave_the_gradient_alone(tiny_folder, open_lora, monkeypatch):
    plain, saving = (open_lora(tiny_folder, gradient_checkpointing=on).trainer for on in (False, True))
    batch = mixed_batch(plain)
    _, expected = gradient_of(plain, batch)
    monkeypatch.setattr(network, "LOGITS_PER_CHUNK", 7 * plain.network.vocabulary)
    assert expected.norm() > 0
    torch.testing.assert_close(gradient_of(saving, batch)[1], expected)


def test_merging_into_bfloat16_keeps_an_update_that_is_below_its_spacing(open_lora, tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "load_pretrained", lambda *given: network.load_pretrained(*given[:2], torch.bfloat16))
    trainer = open_lora(write_model(tmp_path / "base", "granite", hidden_size=128, intermediate_size=256)).trainer
    trainer.export(tmp_path / "unchanged")
    step(trainer, 1e-5)
    trainer.export(tmp_path / "merged")
    base, merged = (AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in ("unchanged", "merged"))
    assert merged.dtype == torch.bfloat16
    wanted = kept = kept_by_nearest = 0
    for name, layer in trainer.model.named_modules():
        if isinstance(layer, peft.tuners.lora.Linear):
            delta, start = layer.get_delta_weight("default"), layer.base_layer.weight
            assert delta.dtype == torch.float32 and torch.equal(base.get_submodule(name).weight, start)
            wanted += (delta * delta).sum()
            kept += ((merged.get_submodule(name).weight.float() - start) * delta).sum()
            kept_by_nearest += (((start + delta).bfloat16().float() - start) * delta).sum()
    assert kept_by_nearest / wanted < 0.2 and (kept / wanted).item() == pytest.approx(1, abs=0.1)


def test_the_nemo_engine_refuses_it():
    with pytest.raises(UserError, match=r"model\.lora_rank is for the local engine"):
        load_settings("h200", overrides=["model.lora_rank=8"])


def test_a_run_from_sft_on_resumes_exactly_and_exports_any_step(lab, tmp_path):
    changes = ["model.lora_rank=4", "arm=grpo-kl", "train.start=", "warm_start.epochs=2", "eval.enabled=false"]
    changes += ["warm_start.learning_rate=1e-4", "train.rollouts=6", "train.checkpoint_every=1", "agent.concurrency=1"]
    whole = lab.train(tmp_path / "whole", *changes, "train.steps=2")
    lab.train(tmp_path / "parts", *changes, "train.steps=1")
    parts = lab.train(tmp_path / "parts", *changes, "train.steps=2")
    assert distance(whole.model, parts.model) == 0 < distance(whole.model, whole.start)
    assert distance(whole.start, lab.s0.start) > 1e-5
    first, second = column(whole, "kl_loss")
    assert first == pytest.approx(0, abs=1e-12) and second > 1e-10

    export(whole.path, 1, tmp_path / "exported")
    assert distance(tmp_path / "exported", parts.checkpoint_model(1)) == 0
    for model in (whole.model, tmp_path / "exported"):
        config = json.loads((model / "adapter" / "adapter_config.json").read_text())
        assert config["base_model_name_or_path"] == str(whole.start)
