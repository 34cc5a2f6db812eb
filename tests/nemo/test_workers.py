"""The engine on the real NeMo RL and Ray, with stand-ins for the two GPU workers."""

import asyncio
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers
from engine_models import everything, mixed_batch, multi_turn_gap, open_trainer, random_prompts
from nemo_lab import STOP, Calls, nemo_settings, require_nemo_rl, write_chat_model

from delta_world.core.engine import Batch, SampleRequest
from delta_world.core.errors import EngineLost, InfrastructureError, UserError
from delta_world.engines import open_engine

require_nemo_rl(ray=True)

import ray  # noqa: E402

TURN = SampleRequest([5, 6, 7], 8, 0.6, frozenset({STOP}), seed=0)
TOKENS = [everything(np.random.default_rng(length).integers(96, size=length)) for length in (70, 9, 33)]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """One Ray cluster serves every engine here, as it serves the warm start and then the run."""
    calls = Calls(tmp_path_factory.mktemp("calls") / "calls.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELTA_WORLD_STAND_IN_CALLS", str(calls.path))
        patch.setenv("DELTA_WORLD_STAND_IN_GPUS", "2")
        yield calls
        ray.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def opened(model, calls):
    def open_nemo(*overrides):
        calls.fault.unlink(missing_ok=True)
        settings = nemo_settings(f"nemo.log_file={calls.path.with_name('nemo.log')}", *overrides)
        return closing(open_engine(model, settings))

    with open_nemo("nemo.placement=own_gpu"):  # The first engine sizes the cluster.
        return open_nemo


@pytest.mark.parametrize("placement", ["colocated", "own_gpu"])
def test_steps_are_quiet_and_a_trainer_that_does_not_fit_is_offloaded(opened, model, calls, placement, tmp_path, capfd):
    """The stand-ins fail on any call that finds their weights asleep."""
    batch = mixed_batch(open_trainer(model))
    requests = [everything(example.tokens) for example in batch.examples]
    calls.take()
    capfd.readouterr()
    with opened("arm=grpo-kl", f"nemo.placement={placement}") as engine:
        calls.fault.write_text("memory low")
        engine.trainer.load_reference(model)
        for step in range(2):
            engine.sampler.sync_weights(step)
            assert asyncio.run(engine.sampler.sample(TURN)).weights_version == step
            engine.trainer.score(requests, 0.6)
            engine.trainer.score(requests, 0.6, reference=True)
            engine.trainer.update(batch, 1e-3)
            engine.trainer.save(tmp_path / str(step))
        printed = capfd.readouterr()
    assert (printed.out, [line for line in printed.err.splitlines() if "s so far" not in line]) == ("", [])
    assert ("offload_after_refit" in [call["method"] for call in calls.take()]) == (placement == "colocated")


def test_two_trainers_learn_resume_and_export_as_the_local_engine_does(opened, model, calls, tmp_path):
    local = open_trainer(model, nemo_settings().optimizer)
    first, second = mixed_batch(local), Batch(mixed_batch(local, seed=1).examples[:3], temperature=1.0)

    def agree(batch, rate):
        ours, theirs = engine.trainer.update(batch, rate), local.update(batch, rate)
        assert (ours.loss, ours.grad_norm) == pytest.approx((theirs.loss, theirs.grad_norm), rel=2e-3)
        assert gap(engine.trainer.score(TOKENS, 0.6), local.score(TOKENS, 0.6)) < 0.01

    with opened("nemo.gpus=2") as engine:
        engine.trainer.load_reference(model)
        start = engine.trainer.score(TOKENS, 0.6)
        agree(first, 1e-3)
        engine.sampler.sync_weights()
        engine.trainer.save(tmp_path / "state")
        engine.trainer.update(first, 0.1)
        engine.trainer.load(tmp_path / "state")
        agree(second, 3e-3)
        assert gap(engine.trainer.score(TOKENS, 0.6, reference=True), start) < 1e-5
        assert gap(engine.trainer.score(TOKENS, 0.6), start) > 0.1
        assert asyncio.run(multi_turn_gap(engine, random_prompts())) < 1e-3
        engine.sampler.sync_weights()
        engine.trainer.export(tmp_path / "model")
        scores = engine.trainer.score(TOKENS, 1.0)

    exported, report = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(report.values())
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "model").chat_template == local.tokenizer.chat_template
    for request, score in zip(TOKENS, scores, strict=True):
        tokens = torch.from_numpy(request.tokens)
        logprobs = exported(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
        np.testing.assert_allclose(logprobs.detach(), score[1:], atol=1e-4)


def test_a_trainer_that_fits_stays_on_the_gpu_and_can_start_over(opened, model, calls, tmp_path):
    other, optimizer = write_chat_model(tmp_path, seed=1), nemo_settings("optimizer.beta1=0.5").optimizer
    local = open_trainer(other, optimizer)
    batch = mixed_batch(local)
    calls.take()
    with opened() as engine:
        engine.trainer.update(batch, 0.1)
        engine.sampler.sync_weights()
        engine.trainer.reset(other, optimizer)
        for _ in range(2):
            engine.trainer.update(batch, 1e-3)
            local.update(batch, 1e-3)
        assert gap(engine.trainer.score(TOKENS, 0.6), local.score(TOKENS, 0.6)) < 0.01
        assert asyncio.run(multi_turn_gap(engine, random_prompts())) < 1e-3
        turn = asyncio.run(engine.sampler.sample(SampleRequest([5, 6, 7], 30, 1.0, frozenset(), seed=0)))
        assert (len(turn.tokens), turn.stopped) == (30, False)
    methods = [call["method"] for call in calls.take()]
    assert "sleep" in methods and not [method for method in methods if method.startswith("offload")]


def gap(left, right):
    return max(abs(one - other).max() for one, other in zip(left, right, strict=True))


def test_after_the_sampler_dies_the_trainer_still_saves(opened, model, calls, tmp_path):
    with opened() as engine:
        engine.trainer.update(mixed_batch(open_trainer(model)), 1e-3)
        engine.sampler.sync_weights()
        calls.fault.write_text("generate_async die")
        for _ in range(2):
            with pytest.raises(EngineLost, match=r"Sampling failed: .*died.*nemo\.log"):
                asyncio.run(engine.sampler.sample(TURN))
        engine.trainer.save(tmp_path / "state")
        assert (tmp_path / "state/weights/iter_0000000/state.pt").exists()
        calls.fault.write_text("train fail")
        with pytest.raises(EngineLost, match=r"The update failed: .*CUDA out of memory.*gradient_checkpointing"):
            engine.trainer.update(mixed_batch(open_trainer(model)), 1e-3)


def test_a_failed_start_and_a_transfer_that_hangs_give_the_gpus_back(opened, calls):
    with opened("nemo.placement=own_gpu") as engine:
        calls.fault.write_text("__init__ fail")
        with pytest.raises(EngineLost, match=r"The workers' start failed: .*CUDA out of memory"):
            engine.sampler.sync_weights()
    with opened("nemo.placement=own_gpu", "nemo.transfer_timeout_s=2") as engine:
        calls.fault.write_text("update_weights_from_collective hang")
        with pytest.raises(EngineLost, match=r"weight transfer did not end within 2 s \(nemo\.transfer_timeout_s\)"):
            engine.sampler.sync_weights()
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        (["nemo.gpus=3"], UserError, r"needs 3 GPU\(s\) on this machine, which has 2"),
        (
            ["nemo.policy.megatron_cfg.recompute_granularity=some"],
            UserError,
            r"rejects nemo\.policy\.megatron_cfg\.recomp",
        ),
        (["nemo.placement=own_node", "nemo.join_timeout_s=0.1"], InfrastructureError, r"needs 2 machine.* has 1"),
    ],
)
def test_what_cannot_start_says_so_as_the_engine_opens(opened, overrides, error, message):
    with pytest.raises(error, match=message):
        opened(*overrides)
