"""Our loss through NeMo RL's own sharding, batching, packing and log-probabilities."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from engine_models import VOCABULARY, everything, gradient_of, mixed_batch, open_trainer
from nemo_lab import nemo_settings, require_nemo_rl, write_chat_model

from delta_world.algorithms import get_algorithm
from delta_world.core.rollout import Role
from delta_world.engines.nemo.config import length_multiple, nemo_config, rows_multiple
from delta_world.engines.nemo.engine import training_tensors
from delta_world.engines.nemo.objective import WeightedLoss
from delta_world.training.batches import make_batch

require_nemo_rl()

from nemo_rl.algorithms.logits_sampling_utils import TrainingSamplingParams  # noqa: E402
from nemo_rl.algorithms.loss import ClippedPGLossConfig, ClippedPGLossFn  # noqa: E402
from nemo_rl.distributed.batched_data_dict import BatchedDataDict  # noqa: E402
from nemo_rl.models.policy.lm_policy import Policy  # noqa: E402

BATCHING = {
    "by length": [],
    "packed": ["nemo.policy.sequence_packing.enabled=true"],
    "fixed": ["nemo.policy.dynamic_batching.enabled=false", "nemo.policy.train_micro_batch_size=2"],
}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return open_trainer(write_chat_model(tmp_path_factory.mktemp("model")), {"max_grad_norm": 1e9})


@pytest.fixture
def gradient(local, monkeypatch):
    """Shards as NeMo RL's `Policy` does, and sums over the shards as its workers do."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "nemo_stand_ins")
    from stand_in_passes import backward

    def through_nemo(examples, loss, settings, replicas, **fields):
        config = nemo_config(settings)["policy"]
        multiples = rows_multiple(config, replicas, "train_micro_batch_size"), length_multiple(config)
        data = BatchedDataDict(training_tensors(examples, *multiples) | fields)
        data["generation_logprobs"] = data["prev_logprobs"]  # NeMo RL's own loss reads it, for its metrics.
        keys = {"input_key": "input_ids", "input_lengths_key": "input_lengths"}
        policy = SimpleNamespace(
            cfg=config,
            data_parallel_size=replicas,
            use_dynamic_batches=config["dynamic_batching"]["enabled"],
            use_sequence_packing=config["sequence_packing"]["enabled"],
            dynamic_batching_args={**keys, **config["dynamic_batching"]},
            sequence_packing_args={**keys, **config["sequence_packing"], "sequence_length_pad_multiple": 1},
        )
        counts = data["sample_mask"].sum(), data["token_mask"].sum()
        local.model.zero_grad()
        total = 0
        for shard in Policy._shard_for_train(policy, data, data.size):
            batch, size = shard.get_batch(0, data.size // replicas), config["train_micro_batch_size"]
            sampling = TrainingSamplingParams(temperature=0.6)
            metrics = backward(local.model, batch, config, size, sampling, dist.group.WORLD, loss, *counts)
            total += sum(figures["loss"] for figures in metrics)
        weights = sorted(local.model.parameters(), key=lambda weight: weight.ndim <= 1)
        return total, torch.cat([weight.grad.flatten() for weight in weights])

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield through_nemo
    dist.destroy_process_group()


def difference(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("batching", BATCHING)
def test_the_gradient_is_the_local_engine_s_however_the_batch_is_split(local, gradient, batching, replicas):
    batch = mixed_batch(local, lengths=(140, 7, 23, 64, 65, 12, 33))
    update, wanted = gradient_of(local, batch)
    loss, found = gradient(batch.examples, WeightedLoss(batch.clip), nemo_settings(*BATCHING[batching]), replicas)
    assert loss == pytest.approx(update.loss, abs=1e-5)
    assert difference(found, wanted) < 1e-4


@pytest.mark.parametrize("batching", ["by length", "packed"])
@pytest.mark.parametrize(("arm", "same"), [("grpo", True), ("echo-0", True), ("echo-0.02", False)])
def test_without_echo_s_term_the_gradient_is_nemo_rl_s_own(local, gradient, batching, arm, same):
    settings, random = nemo_settings(f"arm={arm}", *BATCHING[batching]), np.random.default_rng(0)
    rollouts, reference = [], []
    for length, reward in zip((90, 11, 40, 25), (1.0, 0.0, 0.0, 1.0), strict=True):
        tokens = random.integers(VOCABULARY, size=length)
        [now] = local.score([everything(tokens)], 0.6)
        roles = [Role.PROMPT, *random.choice([Role.ACTION, Role.OBSERVATION, Role.FRAMING], length - 1)]
        earlier = now + random.normal(0, 0.3, length)  # So that some ratios are clipped.
        rollouts.append(SimpleNamespace(tokens=tokens, roles=roles, reward=reward, trainer_logprobs=earlier, kept=True))
        reference.append((now + random.normal(0, 0.3, length)).astype(np.float32))
    examples = make_batch([rollouts], get_algorithm(settings), settings, reference).examples
    _, ours = gradient(examples, WeightedLoss(settings.train.clip), settings, 2)

    stock = ClippedPGLossFn(ClippedPGLossConfig(**nemo_config(settings)["loss_fn"]))
    actions = torch.zeros(4, 128)
    for row, rollout in zip(actions, rollouts, strict=True):
        row[: len(rollout.roles)] = torch.tensor(np.array(rollout.roles) == Role.ACTION)
    _, theirs = gradient(examples, stock, settings, 2, token_mask=actions)
    assert difference(ours, theirs) < 1e-5 if same else difference(ours, theirs) > 1e-3
