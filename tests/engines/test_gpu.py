import asyncio

import pytest
import torch
from engine_models import (
    example,
    gradient_of,
    mixed_batch,
    multi_turn_gap,
    open_local,
    random_prompts,
    weights_of,
    write_model,
)

from delta_world.core.batch import Batch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("architecture", ["nemotron_h", "gemma2"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.3)])
def test_a_gpu_samples_and_trains_as_a_cpu_does(architecture, precision, tolerance, tmp_path):
    folder = write_model(tmp_path, architecture, initializer_range=0.1)
    cpu, gpu = open_local(folder), open_local(folder, device="auto", precision=precision, gradient_checkpointing=True)
    batch = mixed_batch(cpu)
    (expected, gradient), (update, found) = gradient_of(cpu, batch), gradient_of(gpu, batch)
    error = (found - gradient).norm() / gradient.norm()
    gap = asyncio.run(multi_turn_gap(gpu, random_prompts()))
    print(f"loss {update.loss} and {expected.loss}, gradient off by {error}, gap {gap}")
    assert gpu.model.device.type == "cuda"
    assert update.loss == pytest.approx(expected.loss, rel=tolerance / 10)
    assert error < tolerance
    assert gap < tolerance


def test_a_small_learning_rate_is_not_rounded_away_and_a_checkpoint_moves_between_devices(tiny_folder, tmp_path):
    gpu, cpu = open_local(tiny_folder, device="cuda:0", precision="bfloat16"), open_local(tiny_folder)
    batch, before = mixed_batch(cpu), weights_of(cpu)
    gpu.update(batch, 1e-6)
    assert (weights_of(gpu) - before).abs().median().item() == pytest.approx(1e-6, rel=0.1)
    for source, target in ((gpu, cpu), (cpu, gpu)):
        source.save(tmp_path)
        target.load(tmp_path)
        assert torch.equal(weights_of(source), weights_of(target))
        target.update(batch, 1e-3)


def test_a_long_sequence_at_a_large_vocabulary_takes_less_memory_than_its_logits(tmp_path):
    folder = write_model(tmp_path, vocab_size=131_072, chunk_size=128)
    engine = open_local(folder, device="cuda", precision="bfloat16")
    torch.cuda.reset_peak_memory_stats()
    update = engine.update(Batch([example(range(8192), w_predict=1 / 8192)], 1.0), 1e-6)
    print(f"peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
    assert update.grad_norm > 0
    assert torch.cuda.max_memory_allocated() < 8192 * 131_072 * 4 / 2
