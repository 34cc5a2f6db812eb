"""Corrupts rollouts on purpose (`guard.drill_share`), to show that the guard and the alerts work."""

import math
import random
from collections.abc import Sequence
from itertools import chain, islice

from delta_world.core.engine import Engine, Sample, SampleRequest
from delta_world.core.settings.monitoring import GuardSettings
from delta_world.rollout.sampler_policy import turn_seeds

_GARBAGE_TOKENS = 24
_CLAIMED_LOGPROB = -0.7


def is_due(settings: GuardSettings, step: int) -> bool:
    return settings.drill_share > 0 and step % settings.drill_every == 0


class FaultInjector:
    """A `Sampler` for one step. It only writes the garbage: finding it is left to the trainer's scores."""

    def __init__(self, engine: Engine, share: float, step: int, groups: Sequence[Sequence[tuple[str, int]]]) -> None:
        """It aims at the second turn of that share of the episodes: the one after the first tool result."""
        self._engine = engine
        self._version = step - 1
        seeds = [seed for _, seed in chain.from_iterable(groups)]
        chosen = random.Random(step).sample(seeds, math.ceil(share * len(seeds)))
        self._targets = {next(islice(turn_seeds(seed), 1, None)) for seed in chosen}

    async def sample(self, request: SampleRequest) -> Sample:
        if request.seed not in self._targets:
            return await self._engine.sampler.sample(request)
        draw, count = random.Random(request.seed), min(_GARBAGE_TOKENS, request.max_new_tokens - 1)
        drawn = (draw.randrange(len(self._engine.trainer.tokenizer)) for _ in range(count))
        tokens = [*(token for token in drawn if token not in request.stop_tokens), min(request.stop_tokens)]
        return Sample(tokens, [_CLAIMED_LOGPROB] * len(tokens), stopped=True, weights_version=self._version)

    def sync_weights(self, version: int = 0) -> None:
        self._engine.sampler.sync_weights(version)
