"""Where a step's time goes. The loop and the agent hold the clocks."""

from itertools import chain

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.monitoring.signal import Signal
from delta_world.monitoring.tally import share

SIGNALS = [
    Signal("step_s", "step_seconds", "Time of the whole step."),
    Signal("rollout_s", "rollout_seconds", "Time spent playing the step's episodes."),
    Signal("score_s", "score_seconds", "Time spent scoring and storing the step's rollouts."),
    Signal("update_s", "update_seconds", "Time spent training."),
    Signal("sync_s", "sync_seconds", "Time spent giving the sampler the new weights."),
    Signal("mean_generating", "mean_generating_episodes", "Episodes with the sampler, as a mean over the rollout."),
    Signal("mean_waiting", "mean_waiting_episodes", "Episodes waiting on tools, as a mean over the rollout."),
    Signal("cache_hit_rate", "cache_hit_ratio", "Share of the step's statements and verdicts that the cache had."),
    Signal("generating", "generating_episodes", "Episodes with the sampler now.", "live"),
    Signal("waiting", "waiting_episodes", "Episodes waiting on tools now.", "live"),
    Signal("idle_s", "idle_seconds", "Time since the run last finished anything.", "live"),
]


def measure(groups: Groups) -> Record:
    rollouts = list(chain.from_iterable(groups))
    return {"cache_hit_rate": share(sum(r.cache_hits for r in rollouts), sum(r.cache_lookups for r in rollouts))}
