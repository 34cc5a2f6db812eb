"""Pass@1 on held-out tasks."""

from collections.abc import Sequence

from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.core.seeds import derive_seed
from delta_world.environment import CATALOG
from delta_world.monitoring.metrics import endings
from delta_world.monitoring.metrics.reward import mean_of, mean_reward

_MOST_LOST = 0.25


def evaluation_episodes(tasks: Sequence[str], samples: int, seed: int) -> list[list[tuple[str, int]]]:
    """A group for each task. Every model gets the same seeds, so that luck differs little between them."""
    return [[(task, derive_seed(seed, "eval", task, sample)) for sample in range(samples)] for task in tasks]


def summarize(groups: Sequence[Sequence[Rollout]]) -> Record:
    """Pass@1 overall and by family, from each task's rollouts. Each task counts once, by its kept rollouts.

    The rollouts must have been played by this release, since the record names its version of the tasks.
    """
    families = {}
    for family in sorted({group[0].family for group in groups}):
        own = [group for group in groups if group[0].family == family]
        families[family] = _figures(own)
        rollouts = [rollout for group in own for rollout in group]
        lost = [rollout for rollout in rollouts if rollout.reward is None]
        # The survivors are the quick episodes, so a figure from them alone would be biased.
        if len(lost) > _MOST_LOST * len(rollouts):
            raise InfrastructureError(
                f"The evaluation lost {len(lost)} of {len(rollouts)} episodes of family {family}"
                f" to our own errors: {lost[0].reason}"
            )
    return {"tasks_version": CATALOG.VERSION, **_figures(groups), "families": families}


def _figures(groups: Sequence[Sequence[Rollout]]) -> Record:
    rates = [rate for group in groups if (rate := mean_reward(group)) is not None]
    return {"pass_at_1": mean_of(rates), "instances": len(rates), **endings.measure(groups)}
