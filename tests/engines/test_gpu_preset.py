"""The gpu preset's memory, on a GPU that nothing else uses. `pytest -s` prints the figures."""

import asyncio
import os
import runpy
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest
import torch
from engine_models import everything, example

from delta_world.core.engine import Batch, SampleRequest
from delta_world.core.settings import load_settings
from delta_world.engines import open_engine

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and scripts/setup-gpu")

GIB = 2**30
CARD = 22 * GIB
"""What the smaller of the cards that are sold as 24 GB, such as the L4, leave for programs."""
TURNS, TURN_TOKENS = 4, 256


@contextmanager
def memory_used():
    """Readings of the whole GPU, so that they count vLLM's processes and every CUDA context."""
    readings, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            free, total = torch.cuda.mem_get_info()
            readings.append(total - free)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


async def play(engine, settings, seed):
    """An episode that fills the context: its tokens, and the sampler's log-probabilities by position."""
    draw, tokens, sampled, agent = np.random.default_rng(seed), [], {}, settings.agent
    for _ in range(TURNS):
        tokens += draw.integers(1000, size=agent.context_tokens // TURNS - TURN_TOKENS).tolist()
        sample = await engine.sampler.sample(SampleRequest(tokens, TURN_TOKENS, agent.temperature, frozenset(), seed))
        sampled.update(enumerate(sample.logprobs, len(tokens)))
        tokens += sample.tokens
    return tokens, sampled


async def step(engine, settings, number):
    """With every term of the loss on every token. Gives the mean gap between sampler and trainer."""
    seeds = range(100 * number, 100 * number + settings.agent.concurrency)
    episodes = await asyncio.gather(*(play(engine, settings, seed) for seed in seeds))
    requests, temperature = [everything(tokens) for tokens, _ in episodes], settings.agent.temperature
    assert {len(request.tokens) for request in requests} == {8192}
    scores, frozen = (engine.trainer.score(requests, temperature, reference=on) for on in (False, True))
    weights = dict.fromkeys(("w_policy", "w_predict", "w_kl"), 1 / 8192 / len(requests))
    examples = [
        example(request.tokens, advantages=1, old_logprobs=old, reference_logprobs=reference, **weights)
        for request, old, reference in zip(requests, scores, frozen, strict=True)
    ]
    assert 0 < engine.trainer.update(Batch(examples, temperature), 1e-4).grad_norm < np.inf
    engine.sampler.sync_weights(number)
    pairs = zip(scores, episodes, strict=True)
    return np.mean([abs(score[at] - own) for score, (_, sampled) in pairs for at, own in sampled.items()])


@pytest.mark.timeout(3600)
async def test_a_lora_step_and_its_sampling_at_the_4b_shape_fit_in_24_gb(tmp_path):
    """On a larger GPU, vLLM and the trainer are held to what they would have on the smaller."""
    maker = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "random_model.py")
    tokenizer = os.environ.get("DELTA_WORLD_TEST_TOKENIZER", maker["TOKENIZER"])
    maker["write_random_model"](tmp_path / "model", "qwen3-4b", tokenizer)
    torch.cuda.empty_cache()
    total, preset = torch.cuda.mem_get_info()[1], load_settings("gpu").sampler
    python = os.environ.get("DELTA_WORLD_TEST_VLLM", preset.python)
    share = preset.gpu_memory * min(1, CARD / total)
    settings = load_settings("gpu", overrides=[f"sampler.python={python}", f"sampler.gpu_memory={share}"])
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        with memory_used() as readings, closing(open_engine(tmp_path / "model", settings)) as engine:
            engine.sampler.sync_weights()
            for number in (1, 2):  # The second samples with a trained adapter, beside the optimizer's state.
                started = perf_counter()
                gap = await step(engine, settings, number)
                print(f"step {number}: {perf_counter() - started:.0f} s, mean gap {gap:.3f} nats")
                assert gap < settings.doctor.max_mean_gap
            engine.trainer.export(tmp_path / "export")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    print(f"peak {max(readings) / GIB:.1f} GiB on {torch.cuda.get_device_name()}")
    assert max(readings) < CARD
