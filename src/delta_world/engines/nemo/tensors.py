"""Our sequences as the right-padded tensors that NeMo RL's trainer takes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from delta_world.core.batch import Example
from delta_world.core.engine import ScoreRequest
from delta_world.engines.nemo.config import round_up
from delta_world.engines.nemo.objective import FIELDS

_FILLER_LENGTH = 2
"""The shortest sequence that has a next token."""


def scoring_tensors(
    requests: Sequence[ScoreRequest], rows_multiple: int = 1, length_multiple: int = 64
) -> dict[str, Tensor]:
    """NeMo RL splits a batch evenly, so masked rows are added after the real ones to reach `rows_multiple`."""
    lengths = [len(request.tokens) for request in requests]
    rows = round_up(len(lengths), rows_multiple)
    lengths += [_FILLER_LENGTH] * (rows - len(lengths))
    shape = rows, round_up(max(_FILLER_LENGTH, *lengths), length_multiple)
    return {
        "input_ids": _padded([request.tokens for request in requests], shape, np.int64),
        "input_lengths": torch.tensor(lengths, dtype=torch.int32),
        "token_mask": _padded([request.wanted for request in requests], shape, np.int64),
        "sample_mask": (torch.arange(rows) < len(requests)).float(),
    }


def training_tensors(
    examples: Sequence[Example], rows_multiple: int = 1, length_multiple: int = 64
) -> dict[str, Tensor]:
    """Padding and added rows have no weight, so they change neither the loss nor its gradient."""
    requests = [ScoreRequest(example.tokens, example.weighted) for example in examples]
    tensors = scoring_tensors(requests, rows_multiple, length_multiple)
    shape = tuple(tensors["input_ids"].shape)
    for ours, theirs in FIELDS.items():
        tensors[theirs] = _padded([getattr(example, ours) for example in examples], shape, np.float32)
    return tensors


def _padded(rows: Sequence[NDArray], shape: tuple[int, ...], dtype: type) -> Tensor:
    """The padding is token 0. Any would do: the model is causal, and NeMo RL goes by the lengths."""
    block: NDArray = np.zeros(shape, dtype)
    for line, row in zip(block, rows, strict=False):
        line[: len(row)] = row
    return torch.from_numpy(block)
