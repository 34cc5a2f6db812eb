"""Time whole updates of the h200 preset in megatron-core, on one GPU. See docs/gpu-benchmark.md.

Prints a JSON line for each update, and then their summary.
"""

import argparse
import json
import math
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from megatron_model import VOCABULARY
from megatron_trainer import Trainer
from random_rollouts import random_groups

from delta_world.core.batch import Batch
from delta_world.core.errors import Refusal
from delta_world.core.settings import Settings, load_settings
from delta_world.engines.nemo.config import nemo_config
from delta_world.training.arms import get_arm
from delta_world.training.batches import kept, make_batch

GRPO, ECHO = "grpo", "echo-0.02"
_FOLLOWED = (
    "seed",
    "agent.context_tokens",
    "train.prompts",
    "train.rollouts",
    "engine.micro_batch_tokens",
    "nemo.policy.dynamic_batching.sequence_length_round",
    "nemo.policy.logprob_chunk_size",
    "nemo.policy.megatron_cfg.defer_fp32_logits",
    "nemo.policy.megatron_cfg.empty_unused_memory_level",
)
"""The settings that `--set` takes. Most others would change a real run and leave this measurement as it is."""

Figures = dict[str, Any]


def scored_batches(trainer: Trainer, settings: Settings) -> dict[str, Batch]:
    """Each arm's batch, from the same rollouts. Nothing sampled them, so they bypass the guard."""
    groups = random_groups(settings, VOCABULARY)
    arms = {name: get_arm(settings.model_copy(update={"arm": name})) for name in (GRPO, ECHO)}
    rollouts = kept(groups)
    scores = trainer.score([rollout.tokens for rollout in rollouts], settings.agent.temperature)
    for rollout, logprobs in zip(rollouts, scores, strict=True):
        rollout.trainer_logprobs = logprobs
    return {name: make_batch(groups, arm, settings) for name, arm in arms.items()}


def timed_update(trainer: Trainer, batch: Batch, **labels: object) -> Figures:
    """From the batch's arrays on the host to new weights on the GPU."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    update = trainer.update(batch)
    torch.cuda.synchronize()
    figures = {
        "seconds": time.perf_counter() - start,
        "loss_seconds": trainer.in_loss.take_seconds(),
        "optimizer_seconds": trainer.in_optimizer.take_seconds(),
        "peak_allocated_gib": torch.cuda.max_memory_allocated() / 2**30,
        "peak_reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
    }
    print(json.dumps({**labels, **figures, **vars(update)}), flush=True)
    if not (math.isfinite(update.loss) and 0 < update.grad_norm < math.inf):
        raise SystemExit("That update has no usable gradient, so its time means nothing.")
    return figures


def compare(trainer: Trainer, batches: dict[str, Batch], repeats: int) -> Figures:
    """The arms take turns, in an order that reverses each round, so that a drift in speed falls on both."""
    timed_update(trainer, batches[ECHO], arm=ECHO, warm_up=True)  # Tunes the kernels and allocates Adam's moments.
    runs: dict[str, list[Figures]] = {GRPO: [], ECHO: []}
    for repeat in range(repeats):
        for arm in (ECHO, GRPO) if repeat % 2 else (GRPO, ECHO):
            runs[arm].append(timed_update(trainer, batches[arm], arm=arm, warm_up=False))
    seconds = {arm: median(run["seconds"] for run in found) for arm, found in runs.items()}
    tokens = sum(len(example.tokens) for example in batches[ECHO].examples)
    parts = trainer.micro_batches(batches[ECHO])
    return {
        "gpu": torch.cuda.get_device_name(),
        "parameters": sum(weight.numel() for weight in trainer.model.parameters()),
        "rollouts": len(batches[ECHO].examples),
        "real_tokens": tokens,
        "padded_tokens": sum(part["input_ids"].numel() for part in parts),
        "micro_batches": len(parts),
        "real_tokens_per_s": {arm: tokens / taken for arm, taken in seconds.items()},
        "echo_over_grpo": seconds[ECHO] / seconds[GRPO],
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=", ".join(_FOLLOWED))
    parser.add_argument("--repeats", type=int, default=3, help="timed updates of each arm")
    options = parser.parse_args(arguments)
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    if others := [change for change in options.set if change.partition("=")[0].strip() not in _FOLLOWED]:
        parser.error(f"The benchmark does not follow {others[0]}. It follows: {', '.join(_FOLLOWED)}.")
    try:
        settings = load_settings("h200", overrides=options.set)
        policy = nemo_config(settings)["policy"]
    except Refusal as refusal:
        parser.error(str(refusal))
    if not torch.cuda.is_available():
        parser.error("This benchmark needs a GPU, and PyTorch sees none.")
    trainer = Trainer(settings, policy)
    print(json.dumps(compare(trainer, scored_batches(trainer, settings), options.repeats)))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
