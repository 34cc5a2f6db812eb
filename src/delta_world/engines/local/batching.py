"""Group sequences of unequal length into rectangles."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def by_length(lengths: Mapping[int, int], budget: int) -> Iterator[list[int]]:
    """Group the keys, longest first, so that each group padded to its longest member has at most `budget` tokens."""
    order = sorted(lengths, key=lambda key: -lengths[key])
    while order:
        rows = max(1, budget // lengths[order[0]])
        yield order[:rows]
        order = order[rows:]


def pad(rows: Sequence[NDArray | Sequence[int]], device: torch.device, *, left: bool = False) -> Tensor:
    """Stack rows, filling with zeros."""
    tensors = [torch.from_numpy(np.array(row)) for row in rows]
    side = "left" if left else "right"
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side).to(device)
