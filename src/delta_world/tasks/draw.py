"""The random choices behind one task."""

import hashlib
import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from delta_world.tasks.names import NAME_POOLS
from delta_world.workspace.fixture import CATALOG

T = TypeVar("T")


class Draw:
    """A stream of choices that its seed alone fixes.

    Everything is built on `Random.random`, the only method whose sequence Python keeps the same between versions.
    """

    def __init__(self, seed: str, turn: int = 0) -> None:
        self._seed, self._turn = seed, turn
        self._random = random.Random(int.from_bytes(hashlib.sha256(seed.encode()).digest())).random

    @property
    def split(self) -> str:
        """Of the task whose id is the seed."""
        return self._seed.partition("/")[0]

    def branch(self, name: str) -> "Draw":
        """A stream of its own, which is the same whatever has been drawn from this one."""
        return Draw(f"{self._seed} {name}", self._turn)

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def integers(self, low: int, high: int, count: int) -> list[int]:
        uniform, span = self._random, high - low + 1
        return [low + int(uniform() * span) for _ in range(count)]

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def in_turn(self, options: Sequence[T]) -> T:
        """The tasks of a kind take the options in turn, so that even a few tasks have each equally often."""
        return options[self._turn % len(options)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def sample(self, items: Iterable[T], count: int) -> list[T]:
        return self.shuffled(items)[:count]

    def name(self, pool: str) -> str:
        return self.choice(NAME_POOLS[pool])

    def names(self, pool: str, count: int) -> list[str]:
        """Different words of one pool."""
        return self.sample(NAME_POOLS[pool], count)

    def table_name(self) -> str:
        return f"{CATALOG}.{self.name('schema')}.{self.name('table')}"

    def key_name(self) -> str:
        return f"{self.name('key')}_id"
