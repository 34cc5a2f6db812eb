"""What NeMo RL's Megatron worker does with a batch on one GPU, without Ray, Megatron Bridge or Transformer Engine.

The tensors, loss and configuration are the `nemo` engine's. The batching and log-probabilities are NeMo RL's own code.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from megatron.core import parallel_state
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron_model import build_model, build_optimizer
from nemo_rl.distributed.batched_data_dict import BatchedDataDict
from nemo_rl.distributed.model_utils import get_next_token_logprobs_from_logits
from torch import Tensor

from delta_world.core.batch import Batch
from delta_world.core.engine import ScoreRequest, Update
from delta_world.core.settings import Settings
from delta_world.engines.nemo.objective import METRICS, WeightedLoss
from delta_world.engines.nemo.tensors import scoring_tensors, training_tensors

Policy = dict[str, Any]
"""The `policy` section of NeMo RL's configuration."""


class Stopwatch:
    """Adds up spans of the GPU's time without making the host wait for it."""

    def __init__(self) -> None:
        self._marks: list[torch.cuda.Event] = []

    def toggle(self, *_: object) -> None:
        self._marks.append(torch.cuda.Event(enable_timing=True))
        self._marks[-1].record()

    def take_seconds(self) -> float:
        torch.cuda.synchronize()
        marks, self._marks = self._marks, []
        return sum(start.elapsed_time(end) for start, end in zip(marks[::2], marks[1::2], strict=True)) / 1000


class Trainer:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.policy = policy
        self.model = build_model(settings)
        self.optimizer = build_optimizer(self.model, settings)
        self.in_loss, self.in_optimizer = Stopwatch(), Stopwatch()
        self.model.module.module.output_layer.register_forward_hook(self._time_loss)

    @torch.no_grad()
    def score(self, sequences: Sequence[Sequence[int]], temperature: float) -> list[list[float]]:
        """Entry i is log p(token i | those before), and entry 0 is 0."""
        requests = [ScoreRequest(np.array(tokens), np.ones(len(tokens), bool)) for tokens in sequences]
        parts, order = self._split(scoring_tensors(requests), "logprob_mb_tokens")
        rows = [row for part in parts for row in self._logprobs(self.model, part.to("cuda"), temperature).cpu()]
        scores = dict(zip(order, rows, strict=True))
        return [[0.0, *scores[index][: len(tokens) - 1].tolist()] for index, tokens in enumerate(sequences)]

    def update(self, batch: Batch) -> Update:
        """One optimizer step, through Megatron's own schedule."""
        parts, loss = self.micro_batches(batch), WeightedLoss(batch.clip)

        def forward(waiting: Iterator[BatchedDataDict], model: torch.nn.Module) -> tuple[Tensor, Callable]:
            part = next(waiting).to("cuda")

            def summed(logprobs: Tensor) -> tuple[Tensor, dict[str, float]]:
                value, metrics = loss(logprobs, part)
                return value * len(parts), metrics  # Megatron divides by the number of micro-batches.

            return self._logprobs(model, part, batch.temperature), summed

        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        rows, length = parts[-1]["input_ids"].shape
        metrics = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=iter(parts),
            model=self.model,
            num_microbatches=len(parts),
            seq_length=length,
            micro_batch_size=rows,
        )
        if self.policy["megatron_cfg"]["empty_unused_memory_level"] >= 1:
            torch.cuda.empty_cache()
        self.in_optimizer.toggle()
        _, norm, _ = self.optimizer.step()
        self.in_optimizer.toggle()
        return Update(**{name: sum(part[name] for part in metrics) for name in METRICS}, grad_norm=float(norm))

    def micro_batches(self, batch: Batch) -> list[BatchedDataDict]:
        return self._split(training_tensors(batch.examples), "train_mb_tokens")[0]

    def _time_loss(self, _layer: object, _inputs: object, outputs: tuple[Tensor, None]) -> None:
        """From the moment that the logits exist to the moment that their gradient does."""
        if outputs[0].requires_grad:
            self.in_loss.toggle()
            outputs[0].register_hook(self.in_loss.toggle)

    def _split(self, tensors: dict[str, Tensor], budget: str) -> tuple[list[BatchedDataDict], list[int]]:
        """The micro-batches, and the index that each of their rows had in `tensors`."""
        batching = self.policy["dynamic_batching"]
        arguments = {
            "input_key": "input_ids",
            "input_lengths_key": "input_lengths",
            "sequence_length_round": batching["sequence_length_round"],
            "max_tokens_per_microbatch": batching[budget],
        }
        [shard], order = BatchedDataDict(tensors).shard_by_batch_size(1, dynamic_batching_args=arguments)
        return list(shard.make_microbatch_iterator_with_dynamic_shapes()), order

    def _logprobs(self, model: torch.nn.Module, part: BatchedDataDict, temperature: float) -> Tensor:
        tokens = part["input_ids"]
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        logits = model(tokens, positions, None, fp32_output=not self.policy["megatron_cfg"]["defer_fp32_logits"])
        return get_next_token_logprobs_from_logits(
            input_ids=tokens,
            next_token_logits=logits.div_(temperature),
            vocab_parallel_rank=0,
            vocab_parallel_group=parallel_state.get_tensor_model_parallel_group(),
            chunk_size=self.policy["logprob_chunk_size"],
        )
