import asyncio
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pytest
import torch
from engine_models import (
    everything,
    example,
    gradient_of,
    mixed_batch,
    multi_turn_gap,
    open_local,
    random_prompts,
    weights_of,
    write_model,
)

from delta_world.algorithms import get_algorithm
from delta_world.core.engine import Batch, SampleRequest
from delta_world.core.formats import read_rollouts
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.training.batches import kept, make_batch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RECORDED = RunFolder(Path(__file__).parents[1] / "recorded_run")


def recorded_groups():
    steps = (read_rollouts(path) for _, path in RECORDED.by_step("rollouts"))
    return [[rollout for _, rollout in group] for step in steps for _, group in groupby(step, itemgetter(0))]


@pytest.mark.parametrize("arm_name", ["echo-0.02", "grpo-kl"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_the_loss_of_a_recorded_batch_is_the_same_on_a_gpu(arm_name, precision, tolerance, tmp_path):
    start = write_model(tmp_path / "start", vocab_size=1024, initializer_range=0.1)
    cpu, settings, groups = open_local(start), Settings(arm=arm_name), recorded_groups()
    rollouts = kept(groups)
    scores = cpu.trainer.score([everything(rollout.tokens) for rollout in rollouts], settings.agent.temperature)
    for rollout, logprobs in zip(rollouts, scores, strict=True):
        rollout.trainer_logprobs = logprobs.tolist()
    batch = make_batch(groups, get_algorithm(settings), settings, reference=scores)
    cpu.trainer.update(batch, 1e-3)  # At the start every ratio is 1, and the policy and KL terms are 0 on any device.
    cpu.trainer.export(tmp_path / "moved")
    gpu = open_local(tmp_path / "moved", device="cuda", precision=precision)

    expected, found = cpu.trainer.update(batch, 0.0), gpu.trainer.update(batch, 0.0)
    print(f"CPU {expected}\nGPU {found}")
    assert expected.policy_loss < 0 < expected.predict_loss + expected.kl_loss
    assert vars(found) == pytest.approx(vars(expected), rel=tolerance, abs=tolerance / 10)


def test_a_gpu_learns_and_then_samples_from_its_new_weights(tiny_folder, caplog):
    gpu = open_local(tiny_folder, device="cuda")
    lesson = list(range(10, 30))
    batch = Batch([example(lesson, w_predict=[0] + [1] * 19)], 1.0)
    request = SampleRequest(lesson[:5], 15, 0.1, frozenset(), seed=0)
    assert asyncio.run(gpu.sampler.sample(request)).tokens != lesson[5:]
    for _ in range(30):
        gpu.trainer.update(batch, 1e-2)
    gpu.sampler.sync_weights()
    assert asyncio.run(gpu.sampler.sample(request)).tokens == lesson[5:]
    if "only the full one limits Mamba's time step" in caplog.text:
        pytest.xfail("This version of transformers samples from another policy than it trains, as the engine warned.")
    assert asyncio.run(multi_turn_gap(gpu, random_prompts())) < 1e-3


@pytest.mark.parametrize("architecture", ["nemotron_h", "gemma2"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.3)])
def test_a_gpu_samples_and_trains_as_a_cpu_does(architecture, precision, tolerance, tmp_path):
    folder = write_model(tmp_path, architecture, initializer_range=0.1)
    cpu, gpu = open_local(folder), open_local(folder, device="auto", precision=precision, gradient_checkpointing=True)
    batch = mixed_batch(cpu.trainer)
    (expected, gradient), (update, found) = gradient_of(cpu.trainer, batch), gradient_of(gpu.trainer, batch)
    error = (found - gradient).norm() / gradient.norm()
    gap = asyncio.run(multi_turn_gap(gpu, random_prompts()))
    print(f"loss {update.loss} and {expected.loss}, gradient off by {error}, gap {gap}")
    assert gpu.trainer.model.device.type == "cuda"
    assert update.loss == pytest.approx(expected.loss, rel=tolerance / 10)
    assert error < tolerance
    assert gap < tolerance


def test_a_small_learning_rate_is_not_rounded_away_and_a_checkpoint_moves_between_devices(tiny_folder, tmp_path):
    gpu, cpu = open_local(tiny_folder, device="cuda:0", precision="bfloat16"), open_local(tiny_folder)
    batch, before = mixed_batch(cpu.trainer), weights_of(cpu.trainer)
    gpu.trainer.update(batch, 1e-6)
    assert (weights_of(gpu.trainer) - before).abs().median().item() == pytest.approx(1e-6, rel=0.1)
    for source, target in ((gpu, cpu), (cpu, gpu)):
        source.trainer.save(tmp_path)
        target.trainer.load(tmp_path)
        assert torch.equal(weights_of(source.trainer), weights_of(target.trainer))
        target.trainer.update(batch, 1e-3)


def test_a_long_sequence_at_a_large_vocabulary_takes_less_memory_than_its_logits(tmp_path):
    folder = write_model(tmp_path, vocab_size=131_072, chunk_size=128)
    engine = open_local(folder, device="cuda", precision="bfloat16")
    torch.cuda.reset_peak_memory_stats()
    update = engine.trainer.update(Batch([example(range(8192), w_predict=1 / 8192)], 1.0), 1e-6)
    print(f"peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
    assert update.grad_norm > 0
    assert torch.cuda.max_memory_allocated() < 8192 * 131_072 * 4 / 2
