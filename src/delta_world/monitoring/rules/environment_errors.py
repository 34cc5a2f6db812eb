"""A step that lost too many episodes to our own errors. The survivors are the quick ones, so training is biased."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History

LEVEL = "stop"
REPEAT_AFTER = 10


def on_step(history: History) -> Iterator[Concern]:
    last, limit = history.last, history.settings.guard.max_environment_error_share
    if last["environment_errors"] / last["episodes"] > limit:
        yield Concern(
            f"Step {last['step']} lost {last['environment_errors']} of {last['episodes']} episodes to environment"
            f" errors, more than guard.max_environment_error_share ({limit:g})."
            f" The first: {last['first_error'].rstrip('.')}.",
            "None was scored. Look at the logs and the memory of the episode services, and of the sampler.",
            shown_by=lambda rollout: rollout.reward is None,
        )
