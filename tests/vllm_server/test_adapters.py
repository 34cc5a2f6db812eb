"""A server that is sent only the LoRA adapter, and takes turns with the trainer."""

import asyncio
import sys
from contextlib import closing

import pytest
import torch
from engine_models import multi_turn_gap, random_prompts, step, write_model
from lab import column
from vllm_stand_in import StandIn, proxy_python

from delta_world.core.engine import SampleRequest
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings import load_settings
from delta_world.engines.vllm.api import Api, ServerFailed
from delta_world.engines.vllm.options import server_command, server_environment
from delta_world.engines.vllm.server import choose_server

LORA = ["model.lora_rank=4", "sampler.sleep=true", "sampler.timeout_s=850", "engine.device=cpu", "engine.threads=1"]
SHAPE = {"hidden_size": 128, "head_dim": 32, "tie_word_embeddings": True, "pad_token_id": None}
TURN = SampleRequest([40, 41, 42], 4, 0.6, frozenset(), seed=7)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), "qwen3", **SHAPE)


@pytest.fixture
def server(model):
    with closing(StandIn(model)) as stand_in:
        yield stand_in


@pytest.fixture
def served(model, server, synced, tmp_path):
    def open_served(*overrides):
        python = f"sampler.python={proxy_python(tmp_path, server.url)}"
        return synced(model, load_settings(overrides=[*LORA, python, *overrides]))

    return open_served


async def gap(engine):
    """The long prompt fills blocks of a prefix cache."""
    return await multi_turn_gap(engine, random_prompts((2, 300)), turns=2, new_tokens=4)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", ["stand_in", "real"])
async def test_it_follows_each_adapter_and_a_new_base(kind, served, request, tmp_path, caplog):
    real = [f"sampler.python={request.getfixturevalue('real_python')}"] if kind == "real" else []
    engine = served(*real, "sampler.prefix_caching=true", f"sampler.weights_dir={tmp_path / 'weights'}")
    [base] = (tmp_path / "weights").rglob("model.safetensors")
    for _ in range(2):
        assert await gap(engine) < 1e-3
        step(engine)
    assert await gap(engine) < 1e-3
    assert list((tmp_path / "weights").rglob("model.safetensors")) == [base]
    assert len(list((tmp_path / "weights").rglob("adapter_model.safetensors"))) == 1

    engine.trainer.export(tmp_path / "sft")
    engine.trainer.reset(tmp_path / "sft", load_settings().optimizer)
    step(engine)
    assert await gap(engine) < 1e-3
    assert not base.exists() and "vLLM" not in caplog.text


def test_a_step_sends_one_adapter_between_one_sleep_and_one_waking(served, server):
    engine = served()
    server.calls.clear()
    step(engine)
    assert server.calls == ["/sleep", "/wake_up", "/v1/load_lora_adapter"] and len(server.adapters) == 1


def test_an_adapter_that_the_server_ignores_ends_the_run(served, server):
    engine = served()
    server.keeps = lambda name: True
    with pytest.raises(InfrastructureError, match="kept its old weights"):
        step(engine)


@pytest.mark.parametrize("sleep", [True, False])
async def test_no_turn_is_lost_to_a_trainer_that_works_meanwhile(served, server, sleep, caplog):
    engine, seen = served(f"sampler.sleep={sleep}"), set()
    engine.trainer.model.lm_head.register_forward_hook(lambda *_: seen.add(server.asleep))
    training = asyncio.get_running_loop().run_in_executor(None, lambda: [step(engine) for _ in range(2)])
    while not training.done():
        turns = await asyncio.gather(*(engine.sampler.sample(TURN) for _ in range(3)))
        assert [len(turn.tokens) for turn in turns] == [4] * 3
    await training
    assert seen == {sleep} and not caplog.text


async def test_a_server_that_will_not_sleep_is_stopped_and_the_trainer_can_save(served, tmp_path, monkeypatch, caplog):
    async def refuse(_api):
        raise ServerFailed("it is hung")

    engine = served()
    step(engine)
    with monkeypatch.context() as patch:
        patch.setattr(Api, "sleep", refuse)
        engine.trainer.save(tmp_path / "state")
    assert await gap(engine) < 1e-3
    assert "did not go to sleep: it is hung" in caplog.text and "it had to be stopped" in caplog.text


async def test_a_server_that_someone_else_started_gets_merged_weights(served, server, tmp_path):
    with closing(StandIn(write_model(tmp_path / "untied", "qwen3", **SHAPE | {"tie_word_embeddings": False}))) as other:
        engine = served("sampler.python=", f"sampler.url={other.url}")
        step(engine)
        assert await gap(engine) < 1e-3 and set(other.calls) == {"/collective_rpc"}


def test_a_run_rehearses_and_trains_on_one_server(lab, stand_in, tmp_path, capsys):
    changes = ["doctor.skip=", "doctor.episodes=2", "sampler.prefill_chunk=32", "engine.micro_batch_tokens=768"]
    changes += ["train.steps=1", "train.rollouts=4", "eval.enabled=false", "arm=grpo-kl"]
    run = lab.train(tmp_path / "run", *LORA, f"sampler.python={proxy_python(tmp_path, stand_in.url)}", *changes)
    checks = [line.split()[1:3] for line in capsys.readouterr().out.splitlines() if line.startswith("check ")]
    assert all([name, "ok"] in checks for name in ("agreement", "export", "load", "transfer", "update", "reset"))
    assert max(column(run, "max_logprob_gap")) < 1e-3
    assert stand_in.calls.count("/collective_rpc") == 1


def test_the_gpu_presets_server_takes_adapters_and_can_sleep(tmp_path):
    settings = load_settings("gpu", overrides=[f"sampler.python={sys.executable}", "model.lora_rank=20"])
    options = {"--enable-lora", "--max-lora-rank=32", "--enable-sleep-mode", "--dtype=bfloat16"}
    assert options <= set(server_command(settings, tmp_path, 8000, gpu=0))
    assert server_environment(settings, 0)["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] == "1"
    with pytest.raises(UserError, match=r"Set engine\.precision=bfloat16"):
        choose_server(load_settings("gpu", overrides=["engine.precision=float32"]), torch.device("cuda"), tmp_path)
