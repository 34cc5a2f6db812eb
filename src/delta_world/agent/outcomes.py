"""How an episode becomes a rollout, whoever played it."""

from delta_world.core.environment import Episode, Verdict
from delta_world.core.rollout import Ending, Message, Rollout
from delta_world.core.tools import SQL_TOOLS
from delta_world.tasks import kind_of


def judged(
    task: str, episode: Episode, messages: list[Message], ending: Ending, verdict: Verdict, retries: int
) -> Rollout:
    """A finished episode, without its tokens."""
    return Rollout(
        task=task,
        family=episode.family,
        kind=episode.kind,
        messages=messages,
        tokens=[],
        roles=[],
        sampler_logprobs=[],
        ending=ending,
        reward=verdict.reward,
        reason=verdict.reason,
        retries=retries + episode.replays,
        cache_hits=episode.cache_hits,
        cache_lookups=episode.cache_lookups,
        without_run_python=episode.tools == SQL_TOOLS,
    )


def lost(task: str, reason: str, retries: int) -> Rollout:
    """An episode that our own infrastructure broke each time. It has no reward."""
    family = task.split("/")[1]
    return Rollout(task, family, kind_of(task), [], [], [], [], Ending.ENVIRONMENT_ERROR, None, reason, [], retries)
