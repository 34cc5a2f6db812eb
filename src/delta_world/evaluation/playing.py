"""Play the episodes that an evaluation lacks, and let the trainer judge what was sampled."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from delta_world.core.engine import Engine, ScoreRequest
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups, Role
from delta_world.evaluation.episodes import Episodes, Slot
from delta_world.monitoring.divergence import role_mask
from delta_world.monitoring.guard import mark_corrupted
from delta_world.rollout.api import ApiAgent
from delta_world.rollout.loop import Agent, Played

_SCORED_AT_ONCE = 64


async def play(agent: Agent[Any], seeds: Mapping[Slot, int], episodes: Episodes, progress: Progress) -> None:
    """Each episode is stored as it ends."""
    slots = list(seeds)
    with progress.bar("episodes", len(seeds)) as advance:

        def store(index: int, played: Played[Any]) -> None:
            episodes.add(slots[index][1], played.rollout)
            advance()

        await agent.run([(task, seed) for (task, _), seed in seeds.items()], store)


async def play_by_api(agent: ApiAgent, seeds: Mapping[Slot, int], episodes: Episodes, progress: Progress) -> None:
    """The agent itself keeps each reply as it comes, so an episode that was cut short is resumed at its turn."""
    await play(agent, seeds, episodes, progress)
    if agent.spent is not None:
        progress.line(f"${agent.spent:.2f} spent on this split, over all resumptions")


async def score(engine: Callable[[], Engine], groups: Groups, temperature: float, progress: Progress) -> None:
    """Mark the corrupted among the rollouts that the trainer has not seen. With none such, no engine is asked for."""
    unseen = [rollout for group in groups for rollout in group if rollout.tokens and not rollout.trainer_logprobs]
    with progress.bar("checking the sampler", len(unseen)) as advance:
        for start in range(0, len(unseen), _SCORED_AT_ONCE):
            rollouts = unseen[start : start + _SCORED_AT_ONCE]
            requests = [ScoreRequest(np.array(r.tokens, np.int64), role_mask(r, Role.ACTION)) for r in rollouts]
            for rollout, logprobs in zip(rollouts, engine().trainer.score(requests, temperature), strict=True):
                rollout.trainer_logprobs = logprobs.tolist()
                advance()
            mark_corrupted([rollouts])
            await asyncio.sleep(0)  # A signal can cancel the work here.
