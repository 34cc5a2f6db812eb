"""Log-probabilities of many sequences, a micro-batch at a time, with no work spent on what is not wanted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from delta_world.core.engine import ScoreRequest
from delta_world.engines.local.batching import by_length, pad
from delta_world.engines.local.network import Network


class Scored(NamedTuple):
    """The wanted tokens of the request with this index."""

    request: int
    positions: NDArray[np.intp]
    logprobs: Tensor


def micro_batches(
    network: Network, requests: Sequence[ScoreRequest], temperature: float, budget: int
) -> Iterator[list[Scored]]:
    """A sequence is cut after its last wanted token, and left out if it has none. Equal requests share one row."""
    positions = [np.flatnonzero(request.wanted[1:]) + 1 for request in requests]
    equals: dict[tuple[bytes, bytes], list[int]] = defaultdict(list)
    for index, found in enumerate(positions):
        if len(found):
            equals[requests[index].tokens[: found[-1] + 1].tobytes(), found.tobytes()].append(index)
    copies = {indexes[0]: indexes for indexes in equals.values()}
    lengths = {index: int(positions[index][-1]) + 1 for index in copies}
    for group in by_length(lengths, budget):
        tokens = pad([requests[index].tokens[: lengths[index]] for index in group], network.device)
        wanted = pad([requests[index].wanted[: lengths[index]] for index in group], network.device)
        parts = network.logprobs(tokens, wanted, temperature).split([len(positions[index]) for index in group])
        yield [Scored(i, positions[i], part) for first, part in zip(group, parts, strict=True) for i in copies[first]]
