"""A worker's passes over its shard, through NeMo RL's own micro-batching, log-probabilities and loss wrappers."""

from functools import partial

import torch
from nemo_rl.algorithms.loss import (
    SequencePackingLossWrapper,
    prepare_loss_input,
    wrap_loss_fn_with_input_preparation,
)
from nemo_rl.distributed.model_utils import from_parallel_logits_to_logprobs


def micro_batches(data, config, size):
    assert all(value.shape[1] == data["input_ids"].shape[1] for value in data.values() if value.ndim > 1)
    if config["dynamic_batching"]["enabled"]:
        return data.make_microbatch_iterator_with_dynamic_shapes()
    if config["sequence_packing"]["enabled"]:
        return data.make_microbatch_iterator_for_packable_sequences()
    return data.make_microbatch_iterator(size)


@torch.no_grad()
def logprobs(model, data, config, size, sampling, group):
    parts = []
    for part in micro_batches(data, config, size):
        logits = model(part["input_ids"], use_cache=False).logits / sampling.temperature
        rows = from_parallel_logits_to_logprobs(logits, part["input_ids"], 0, logits.shape[-1], group, True)
        parts.append(torch.nn.functional.pad(rows, (1, data["input_ids"].shape[1] - 1 - rows.shape[1])))
    return torch.cat(parts)


def backward(model, data, config, size, sampling, group, loss_fn, valid_seqs, valid_toks):
    """Add up the gradients, and give each micro-batch's metrics."""
    prepare = partial(prepare_loss_input, sampling_params=sampling, chunk_size=config["logprob_chunk_size"])
    common = {"loss_fn": loss_fn, "prepare_fn": prepare, "vocab_parallel_rank": 0, "vocab_parallel_group": group}
    metrics = []
    for part in micro_batches(data, config, size):
        logits = model(part["input_ids"], use_cache=False).logits / sampling.temperature
        wrapped = partial(wrap_loss_fn_with_input_preparation, **common)
        if config["sequence_packing"]["enabled"]:
            lengths = part["input_lengths"]
            logits = torch.cat([row[:length] for row, length in zip(logits, lengths, strict=True)])[None]
            ends = torch.cat([torch.zeros(1, dtype=torch.int32), lengths.cumsum(0)])
            wrapped = SequencePackingLossWrapper(**common, cu_seqlens_q=ends, cu_seqlens_q_padded=ends)
        loss, figures = wrapped(logits, data=part, global_valid_seqs=valid_seqs, global_valid_toks=valid_toks)
        loss.backward()
        metrics.append(figures)
    return metrics
