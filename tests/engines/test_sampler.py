import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from engine_models import CONFIGS, VOCABULARY, example, multi_turn_gap, open_local, random_prompts, write_model

from delta_world.core.engine import Batch, Sample, SampleRequest
from delta_world.core.errors import InfrastructureError

REQUEST = SampleRequest([3, 4, 5], max_new_tokens=6, temperature=0.6, stop_tokens=frozenset(), seed=0)
MIXED = [SampleRequest(p, 5 + n, 0.6 + n / 10, frozenset(range(9)), n) for n, p in enumerate(random_prompts())]


def on_each_pass(engine, look):
    return engine.trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: look(ids[0]))


def hold_first_pass(engine):
    """Stop the sampler inside the model until the second event is set."""
    reached, release = threading.Event(), threading.Event()

    def hold(_):
        reached.set()
        assert release.wait(60)

    on_each_pass(engine, hold)
    return reached, release


async def start(engine, requests):
    tasks = [asyncio.create_task(engine.sampler.sample(request)) for request in requests]
    await asyncio.sleep(0)
    return tasks


async def sample_together(engine, requests):
    """Queue the requests behind another one, so that all are waiting when their batch is made."""
    reached, release = hold_first_pass(engine)
    [first] = await start(engine, [replace(REQUEST, max_new_tokens=1)])
    await asyncio.to_thread(reached.wait)
    tasks = await start(engine, requests)
    release.set()
    await first
    return await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize("architecture", CONFIGS)
async def test_sampler_and_trainer_agree_over_multi_turn_episodes(architecture, tmp_path, caplog):
    assert await multi_turn_gap(open_local(write_model(tmp_path, architecture)), random_prompts()) < 1e-3
    assert not [record for record in caplog.records if record.name.startswith("delta_world")]


async def test_sampler_and_trainer_agree_for_a_pretrained_model():
    engine = open_local("HuggingFaceTB/SmolLM2-135M-Instruct")
    questions = ["Hi", "Restore workspace.sales.orders to the version before the bad merge."]
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = [
        engine.trainer.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats
    ]
    stop = frozenset(engine.trainer.tokenizer.convert_tokens_to_ids(["<|im_end|>", "!", ","]))
    assert await multi_turn_gap(engine, prompts, turns=2, new_tokens=3, stop_tokens=stop) < 1e-3
    engine.close()


async def test_a_draw_depends_on_its_seed_and_not_on_its_batch(engine):
    alone = [await engine.sampler.sample(request) for request in MIXED]
    together = await sample_together(engine, MIXED)
    assert [sample.tokens for sample in together] == [sample.tokens for sample in alone]
    assert (await engine.sampler.sample(REQUEST)).tokens != (
        await engine.sampler.sample(replace(REQUEST, seed=1))
    ).tokens


async def test_draws_follow_the_whole_distribution_at_the_temperature(engine):
    expected = (engine.trainer.model(torch.tensor([REQUEST.tokens])).logits[0, -1] / 0.6).softmax(-1).detach().numpy()
    requests = [replace(REQUEST, max_new_tokens=1, seed=seed) for seed in range(4000)]
    samples = await asyncio.gather(*map(engine.sampler.sample, requests))
    found = np.bincount([sample.tokens[0] for sample in samples], minlength=VOCABULARY) / 4000
    assert abs(found.cumsum() - expected.cumsum()).max() < 0.03
    assert np.count_nonzero(found) > 50


async def test_a_turn_is_stopped_only_by_a_stop_token(engine):
    cut = await engine.sampler.sample(REQUEST)
    assert len(cut.tokens) == 6 and not cut.stopped
    for stop in cut.tokens:
        end = cut.tokens.index(stop) + 1
        sample = await engine.sampler.sample(replace(REQUEST, stop_tokens=frozenset({stop})))
        assert sample == Sample(cut.tokens[:end], cut.logprobs[:end], stopped=True)
    assert await engine.sampler.sample(replace(REQUEST, max_new_tokens=0)) == Sample([], [], stopped=False)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [({}, [3, 3, 2, 1]), ({"sample_batch_size": 2}, [2, 2, 1, 1, 1, 1, 1]), ({"sample_batch_tokens": 1}, [1] * 9)],
)
async def test_batches_are_bounded_and_lose_their_finished_rows(tiny_folder, settings, rows):
    engine, seen = open_local(tiny_folder, **settings), []
    on_each_pass(engine, lambda ids: seen.append(len(ids)))
    await sample_together(engine, [replace(REQUEST, tokens=[n, n], max_new_tokens=n) for n in (2, 3, 4)])
    assert seen[1:] == rows


async def test_turns_with_the_same_tokens_share_a_row(engine):
    seen = []
    on_each_pass(engine, lambda ids: seen.append(len(ids)))
    first, second, other = await sample_together(engine, [REQUEST, REQUEST, replace(REQUEST, seed=1)])
    assert first == second != other
    assert seen[1] == 1 and max(seen) == 2


async def test_a_cancelled_request_stops_and_disturbs_no_other(engine):
    expected = await engine.sampler.sample(REQUEST)
    endless = replace(REQUEST, max_new_tokens=10**9)
    reached, release = hold_first_pass(engine)
    running, mate = await start(engine, [endless, REQUEST])
    await asyncio.to_thread(reached.wait)
    queued, later = await start(engine, [endless, REQUEST])
    running.cancel()
    queued.cancel()
    await asyncio.wait([running, queued])
    release.set()
    assert (await mate).tokens == (await later).tokens == expected.tokens


async def test_a_failure_reaches_every_waiter_and_the_sampler_goes_on(engine):
    def fail(ids):
        if len(ids) > 1:
            raise RuntimeError("out of memory")

    with on_each_pass(engine, fail):
        errors = await sample_together(engine, MIXED)
    assert {(type(error), str(error)) for error in errors} == {
        (InfrastructureError, "The sampler failed: out of memory")
    }
    assert len((await engine.sampler.sample(REQUEST)).tokens) == 6


async def test_logits_that_are_not_finite_are_a_failure_of_ours(engine):
    engine.trainer.model.lm_head.weight.data[7] = torch.nan
    with pytest.raises(InfrastructureError, match="not finite"):
        await engine.sampler.sample(REQUEST)


@pytest.mark.parametrize("fault", [{"tokens": []}, {"tokens": [VOCABULARY]}, {"tokens": [-1]}, {"temperature": 0}])
async def test_a_bad_request_fails_alone(engine, fault):
    bad, good = await sample_together(engine, [replace(REQUEST, **fault), REQUEST])
    assert isinstance(bad, InfrastructureError) and isinstance(good, Sample)


async def test_closing_leaves_no_one_waiting(engine):
    tasks = await start(engine, [replace(REQUEST, max_new_tokens=10**9)] * 70)
    engine.close()
    errors = await asyncio.gather(*tasks, engine.sampler.sample(REQUEST), return_exceptions=True)
    assert all(isinstance(error, InfrastructureError) and "closed" in str(error) for error in errors)
    with pytest.raises(InfrastructureError, match="closed"):
        engine.trainer.score([], 1.0)


def test_the_sampler_has_the_new_weights_and_serves_any_event_loop(engine):
    lesson = [10, 20, 30, 40, 50, 60]
    assert asyncio.run(engine.sampler.sample(REQUEST)).tokens != lesson
    for _ in range(20):
        engine.trainer.update(Batch([example([*REQUEST.tokens, *lesson], w_predict=0.1)], 1.0), 1e-2)
    engine.sampler.sync_weights()
    assert asyncio.run(engine.sampler.sample(REQUEST)).tokens == lesson


async def test_every_sample_has_the_version_of_the_last_sync(engine):
    for version in (0, 7):
        engine.sampler.sync_weights(version)
        samples = await sample_together(engine, [*MIXED, replace(REQUEST, max_new_tokens=0)])
        assert {sample.weights_version for sample in samples} == {version}


@pytest.mark.parametrize(("limit", "fault"), [((0.5, 1.0), "differ by"), ((1e-9, 1e9), "can differ")])
def test_a_cache_that_disagrees_with_the_full_pass_is_reported(tmp_path, caplog, limit, fault):
    # transformers limits the time step in Mamba-2's full pass, and not in its cached one.
    open_local(write_model(tmp_path, "mamba2", time_step_limit=limit))
    assert f"the cached and full passes of Mamba2ForCausalLM {fault}" in caplog.text
