"""What our client relies on, asked of the stand-in and of the real server alike."""

from contextlib import closing

import numpy as np
import pytest
from engine_models import everything, open_local

from delta_world.core.engine import SampleRequest
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.engine import SamplerSettings
from delta_world.engines.vllm.api import Api, ServerFailed
from delta_world.engines.vllm.options import require_reloading

PROMPT = list(range(30, 70))


@pytest.fixture
async def api(server_url, lab):
    api = Api(f"{server_url}/v1/", SamplerSettings())
    await api.load_weights(lab.s0.start)
    return api


@pytest.fixture
def trainer(lab):
    with closing(open_local(lab.s0.start, threads=1)) as engine:
        yield engine.trainer


async def test_it_tells_its_settings(api):
    found = await api.configuration()
    assert await api.is_healthy()
    require_reloading(await api.version(), "It")
    assert [found[name] for name in ("logprobs_mode", "enforce_eager", "enable_prefix_caching", "max_model_len")] == [
        "processed_logprobs",
        True,
        False,
        768,
    ]


@pytest.mark.parametrize("temperature", [0.6, 1.5])
async def test_log_probabilities_are_at_the_sampling_temperature(api, trainer, temperature):
    sample = await api.sample(SampleRequest(PROMPT, 40, temperature, frozenset(), 0), "salt")
    [scores] = trainer.score([everything(PROMPT + sample.tokens)], temperature)
    assert (len(sample.tokens), sample.stopped) == (40, False)
    assert np.abs(scores[len(PROMPT) :] - sample.logprobs).max() < 1e-3


async def test_a_prompt_is_scored_at_temperature_1(api, trainer):
    assert np.abs(await api.score(PROMPT) - trainer.score([everything(PROMPT)], 1.0)[0][1:]).max() < 1e-3


async def test_a_stop_token_is_part_of_the_turn_even_as_the_last_allowed(api, trainer):
    stops = frozenset(range(len(trainer.tokenizer)))
    for room in (1, 9):
        sample = await api.sample(SampleRequest(PROMPT, room, 1.0, stops, 0), "salt")
        assert (len(sample.tokens), len(sample.logprobs), sample.stopped) == (1, 1, True)


async def test_a_turn_may_fill_the_context_but_one_cut_short_is_not_taken_for_finished(api):
    assert len((await api.sample(SampleRequest([40] * 765, 3, 1.0, frozenset(), 0), "salt")).tokens) == 3
    with pytest.raises(ServerFailed, match=r"cut a turn short after 3 of 9 tokens \(length\)"):
        await api.sample(SampleRequest([40] * 765, 9, 1.0, frozenset(), 0), "salt")


async def test_a_bad_request_is_not_a_dead_server(api):
    with pytest.raises(InfrastructureError, match=r"refused a request.* 400 ") as raised:
        await api.sample(SampleRequest([40] * 800, 1, 1.0, frozenset(), 0), "salt")
    assert not isinstance(raised.value, ServerFailed)
