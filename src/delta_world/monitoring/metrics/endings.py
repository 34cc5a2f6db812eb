"""How episodes ended, and how many our own infrastructure broke."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from delta_world.core.rollout import Ending, Rollout
from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("episodes", "episodes", "Episodes played in the step."),
    Signal("endings.{ending}", "ended_episodes", "Episodes of the step, by how they ended."),
    Signal("environment_errors", "environment_errors", "Episodes of the step that our own errors cost."),
    Signal("retries", "retries", "Attempts in the step that were run again or replayed after an error of ours."),
]


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    rollouts = list(chain.from_iterable(groups))
    counts = Counter(rollout.ending for rollout in rollouts)
    return {
        "episodes": len(rollouts),
        "endings": {ending.value: counts[ending] for ending in Ending},
        "environment_errors": sum(rollout.reward is None for rollout in rollouts),
        "first_error": next((rollout.reason for rollout in rollouts if rollout.reward is None), None),
        "episodes_without_run_python": sum(rollout.without_run_python for rollout in rollouts),
        "retries": sum(rollout.retries for rollout in rollouts),
    }
