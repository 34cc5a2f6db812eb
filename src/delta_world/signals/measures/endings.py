"""How episodes ended, and how many our own infrastructure broke."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from delta_world.core.rollout import Ending, Rollout


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    rollouts = list(chain.from_iterable(groups))
    counts = Counter(rollout.ending for rollout in rollouts)
    return {
        "episodes": len(rollouts),
        "endings": {ending.value: counts[ending] for ending in Ending},
        "environment_errors": sum(rollout.reward is None for rollout in rollouts),
        "retries": sum(rollout.retries for rollout in rollouts),
    }
