"""Renamed copies of episodes. With few episodes, they are what makes a model copy names instead of recalling them."""

import string
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta_world.environment import CATALOG
from delta_world.training.tiny.vocabulary import is_tiny


def name_tokens(tokenizer: Any) -> list[NDArray[np.int64]]:
    """The tokens of each pool of names, in a tiny model's vocabulary."""
    return [
        np.array([tokenizer.encode(name, add_special_tokens=False) for name in pool]).reshape(len(pool))
        for pool in CATALOG.NAME_POOLS.values()
    ]


def digit_tokens(tokenizer: Any) -> NDArray[np.int64]:
    return np.array(tokenizer.convert_tokens_to_ids(list(string.digits)))


class Renamer:
    """Permutes names within their pools, in one way for a whole episode, and redraws a number that is submitted."""

    def __init__(self, tokenizer: Any) -> None:
        self._pools = name_tokens(tokenizer)
        self._digits = digit_tokens(tokenizer)
        self._size = len(tokenizer)

    def __call__(self, tokens: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        renamed = np.arange(self._size)
        for pool in self._pools:
            renamed[pool] = random.permutation(pool)
        copy = renamed[tokens]
        places = self._submitted_number(tokens)
        copy[places] = random.choice(self._digits, places.shape[1])
        return copy

    def _submitted_number(self, tokens: NDArray[np.int64]) -> NDArray[np.intp]:
        """The places of the answer's digits, in two rows: where the agent read them, and where it submitted them."""
        digits = np.flatnonzero(np.isin(tokens, self._digits))
        numbers = np.split(digits, np.flatnonzero(np.diff(digits) > 1) + 1)[-2:]
        # Only the phrase that closes the call, and the end-of-turn token, follow an answer.
        ends_the_episode = len(numbers) == 2 and digits[-1] == len(tokens) - 3
        if ends_the_episode and np.array_equal(tokens[numbers[0]], tokens[numbers[1]]):
            return np.stack(numbers)
        return np.empty((2, 0), np.intp)


def renamer_for(tokenizer: Any) -> Renamer | None:
    """A tiny model's renamer. Any other model has learned to copy already, and spells a name in several ways."""
    return Renamer(tokenizer) if is_tiny(tokenizer) else None
