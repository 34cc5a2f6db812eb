"""Servers that are set up wrongly, lie about their weights, fail or come back."""

import asyncio
import itertools
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from aiohttp import web
from engine_models import mixed_batch, multi_turn_gap, step, write_model
from vllm_stand_in import StandIn, proxy_python

from delta_world.core.engine import SampleRequest
from delta_world.core.errors import EngineLost, InfrastructureError, UserError
from delta_world.core.settings import load_settings
from delta_world.engines import open_engine
from delta_world.engines.vllm import sampler
from delta_world.engines.vllm.options import server_environment

TURN = SampleRequest([40, 41, 42], 4, 0.6, frozenset(), seed=7)


def settings_with(*overrides):
    return load_settings(overrides=["engine.device=cpu", "engine.threads=1", "agent.context_tokens=768", *overrides])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def stand_in(model):
    with closing(StandIn(model)) as server:
        yield server


@pytest.fixture
def served(model, stand_in, synced):
    return lambda *overrides: synced(model, settings_with(f"sampler.url={stand_in.url}", *overrides))


async def gap(engine):
    return await multi_turn_gap(engine, [[40, 41], [50]], turns=1, new_tokens=6)


@pytest.mark.parametrize(
    ("keeps", "message"), [(lambda name: True, "kept its old weights"), (lambda name: "lm_head" in name, "only some")]
)
def test_a_reload_is_judged_by_its_effect(served, stand_in, keeps, message):
    engine = served()
    stand_in.keeps = keeps
    with pytest.raises(InfrastructureError, match=message):
        step(engine)


async def test_each_version_of_the_weights_has_its_own_cache_and_seeds_are_sent_on_request(served, stand_in):
    engine = served()
    await asyncio.gather(engine.sampler.sample(TURN), engine.sampler.sample(TURN))
    step(engine)
    await engine.sampler.sample(TURN)
    await served("sampler.seeded=true").sampler.sample(TURN)
    first, second, third, _ = (turn["cache_salt"] for turn in stand_in.turns)
    assert first == second != third
    assert [turn.get("seed") for turn in stand_in.turns] == [None, None, None, 7]


async def test_every_sample_has_the_version_of_the_last_sync_whose_weights_alone_are_kept(served, tmp_path):
    sampler = served(f"sampler.weights_dir={tmp_path}").sampler
    for version in (3, 4):
        sampler.sync_weights(version)
        for turn in (TURN, replace(TURN, max_new_tokens=0)):
            assert (await sampler.sample(turn)).weights_version == version
    assert len(list(tmp_path.rglob("model.safetensors"))) == 1


async def test_a_server_is_left_alone_until_the_first_sync(model, stand_in):
    stand_in.down()
    with closing(open_engine(model, settings_with(f"sampler.url={stand_in.url}"))) as engine:
        assert engine.trainer.update(mixed_batch(engine.trainer), 1e-3).grad_norm > 0
        with pytest.raises(EngineLost, match="not been given any weights"):
            await engine.sampler.sample(TURN)


@pytest.mark.parametrize(
    ("section", "name", "value", "message", "consent"),
    [
        ("model_config", "logprobs_mode", "raw_logprobs", "ignore the temperature", None),
        ("model_config", "enforce_eager", False, "uses CUDA graphs", "sampler.eager=false"),
        ("cache_config", "enable_prefix_caching", True, "caches prefixes", "sampler.prefix_caching=true"),
        ("model_config", "max_model_len", 100, "takes only 100 tokens", "agent.context_tokens=100"),
    ],
)
def test_a_running_server_must_be_as_the_settings_say(served, stand_in, section, name, value, message, consent):
    stand_in.config[section][name] = value
    with pytest.raises(UserError, match=f"{message}.*Start it with --logprobs-mode=processed_logprobs --enforce-eager"):
        served()
    if consent:
        served(consent)


def test_one_that_cannot_tell_its_options_is_used_with_a_warning(served, stand_in, caplog):
    del stand_in.config["cache_config"]
    served()
    assert "does not tell its options" in caplog.text


def test_one_that_cannot_see_the_weights_is_told_what_it_needs(served, stand_in):
    stand_in.load = lambda folder: (folder / "elsewhere").read_bytes()
    with pytest.raises(InfrastructureError, match=r"see sampler\.weights_dir at the same path"):
        served()


async def test_a_server_that_comes_back_gets_the_latest_weights(served, stand_in, model, caplog):
    engine = served()
    step(engine)
    stand_in.down()
    waiting = asyncio.create_task(gap(engine))
    while "No vLLM server answers" not in caplog.text and not waiting.done():
        await asyncio.sleep(0.01)
    stand_in.load(model)
    stand_in.up()
    assert await waiting < 1e-3
    assert caplog.text.count("the vLLM server failed") == 1


async def test_so_does_one_that_restarted_unseen(served, stand_in, model, monkeypatch):
    engine = served()
    step(engine)
    stand_in.load(model)
    monkeypatch.setattr(sampler, "_IDLE_S", 0)
    assert await gap(engine) < 1e-3


def cut_short(_body, answer):
    [choice] = answer["choices"]
    choice.update(token_ids=[], logprobs={"token_logprobs": []}, finish_reason="abort")
    return web.json_response(answer)


@pytest.mark.parametrize(
    "spoil", [cut_short, lambda *_: web.Response(status=500), lambda *_: web.Response(text="<html>")]
)
async def test_a_bad_reply_is_asked_again_but_not_for_ever(served, stand_in, spoil):
    engine, well, count = served("sampler.restarts=0"), stand_in.spoil, itertools.count()
    stand_in.spoil = lambda *reply: (well if next(count) == 2 else spoil)(*reply)
    assert len((await engine.sampler.sample(TURN)).tokens) == 4
    with pytest.raises(InfrastructureError, match="could not sample a turn") as raised:
        await engine.sampler.sample(TURN)
    assert not isinstance(raised.value, EngineLost)


async def test_a_server_that_hangs_is_given_up(served, stand_in):
    engine = served("sampler.restarts=0")
    stand_in.spoil = lambda *_: asyncio.Event().wait()
    engine.sampler._api._settings = engine.sampler._api._settings.model_copy(update={"timeout_s": 0.2})
    with pytest.raises(EngineLost, match=r"no answer in 0\.2 seconds"):
        await engine.sampler.sample(TURN)


async def test_a_server_that_keeps_dying_ends_the_run(served, stand_in, tmp_path, caplog):
    python = proxy_python(tmp_path, stand_in.url, crash_under="--enforce-eager")
    engine = served("sampler.url=", f"sampler.python={python}", "sampler.restarts=1")
    errors = await asyncio.gather(*(engine.sampler.sample(TURN) for _ in range(3)), return_exceptions=True)
    assert [type(error) for error in errors] == [EngineLost] * 3
    assert "failed 2 time(s) in one step" in str(errors[0]) and "Its log is" in str(errors[0])
    assert caplog.text.count("Starting vLLM again") == 1


def test_an_option_that_vllm_does_not_know_is_refused_in_its_words(served, stand_in, tmp_path):
    python = f"sampler.python={proxy_python(tmp_path, stand_in.url)}"
    with pytest.raises(UserError, match="unrecognized arguments: --no-such-option"):
        served("sampler.url=", python, "sampler.arguments=--no-such-option")


def test_what_is_not_vllm_is_refused(served, stand_in):
    with pytest.raises(UserError, match=r"has no /health.*VLLM_SERVER_DEV_MODE=1"):
        served(f"sampler.url={stand_in.url}/elsewhere")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sampler.url=localhost:8000"], "looks like http://"),
        (["sampler.url=http://127.0.0.1:1", "sampler.python=python"], "not both"),
        (["sampler.python=/no/such/python"], "not a program"),
        ([f"sampler.python={sys.executable}"], "has no vLLM"),
        (["sampler.python=python", "sampler.arguments=--no-enforce_eager"], "set sampler.eager"),
        (["sampler.python=python", "sampler.arguments=-cc.mode=3"], "set sampler.graphs"),
        (["sampler.python=python", "sampler.arguments=--host=0.0.0.0"], "may not hold --host"),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_read(overrides, message):
    with pytest.raises(UserError, match=message):
        open_engine("/no/such/model", load_settings(overrides=overrides))


def test_our_server_gets_the_right_gpu_and_reports_to_no_one(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    environment = server_environment(load_settings(overrides=[f"sampler.python={sys.executable}"]), gpu=1)
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["VLLM_NO_USAGE_STATS"]) == ("6", "1")


def test_a_vllm_whose_reload_drops_a_mamba_weight_is_refused(model, served, stand_in, tmp_path, monkeypatch):
    stand_in.version = "0.23.1"
    with pytest.raises(UserError, match=r"server at .* has vLLM 0\.23\.1.*0\.24 or later"):
        served()
    monkeypatch.setenv("PROXY_VLLM_VERSION", "0.20.0")
    with pytest.raises(UserError, match=r"sampler\.python.* has vLLM 0\.20\.0.*0\.24 or later"):
        open_engine(model, settings_with(f"sampler.python={proxy_python(tmp_path, stand_in.url)}"))
