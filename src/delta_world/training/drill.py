"""A sampler that corrupts rollouts on purpose, as the study's did, to show that the guard and the alerts work."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

from delta_world.agent.loop import turn_seeds
from delta_world.core.engine import Engine, Sample, SampleRequest
from delta_world.core.settings.guard import GuardSettings

_GARBAGE_TOKENS = 24
_CLAIMED_LOGPROB = -0.7


class Drill:
    """It only writes the garbage. Finding it is left to the trainer's scores, as in earnest."""

    def __init__(self, engine: Engine, settings: GuardSettings) -> None:
        self._engine = engine
        self._settings = settings
        self._targets: set[int] = set()

    @contextmanager
    def during(self, step: int, groups: Sequence[Sequence[tuple[str, int]]]) -> Iterator[None]:
        """If the step is due, aim at the second turn of some of its episodes: the one after the first tool result."""
        if step % self._settings.drill_every == 0:
            seeds = [seed for _, seed in chain.from_iterable(groups)]
            chosen = random.Random(step).sample(seeds, math.ceil(self._settings.drill_share * len(seeds)))
            self._targets = {next(islice(turn_seeds(seed), 1, None)) for seed in chosen}
        try:
            yield
        finally:
            self._targets = set()

    async def sample(self, request: SampleRequest) -> Sample:
        if request.seed not in self._targets:
            return await self._engine.sample(request)
        draw, count = random.Random(request.seed), min(_GARBAGE_TOKENS, request.max_new_tokens - 1)
        drawn = (draw.randrange(len(self._engine.tokenizer)) for _ in range(count))
        tokens = [*(token for token in drawn if token not in request.stop_tokens), min(request.stop_tokens)]
        return Sample(tokens, [_CLAIMED_LOGPROB] * len(tokens), stopped=True)
