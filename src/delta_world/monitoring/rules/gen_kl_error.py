"""A sampler that stays away from the trainer, though no single token need be far off."""

from collections.abc import Iterator
from itertools import takewhile

from delta_world.core.rollout import Rollout
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.divergence import Divergence, rollout_differences
from delta_world.monitoring.history import History
from delta_world.monitoring.rules._sampler import remedy

LEVEL = "stop"
REPEAT_AFTER = 10

_STEPS = 3


def on_step(history: History) -> Iterator[Concern]:
    last, limit = history.last, history.settings.guard.max_gen_kl_error
    above = len(list(takewhile(lambda step: (step.get("gen_kl_error") or 0) > limit, reversed(history.steps))))
    mild = above < _STEPS
    if not above or (mild and last["corrupted"]):
        return

    def is_above(rollout: Rollout) -> bool:
        return (Divergence.of([rollout_differences(rollout)]).gen_kl_error or 0) > limit

    lasting = f", and has been for {above} steps" if above > 1 else ""
    yield Concern(
        f"The generation KL error of step {last['step']} is {last['gen_kl_error']:.2g}, which is above"
        f" guard.max_gen_kl_error ({limit:g}){lasting}. Engines that agree give about 0.0003.",
        "The updates are off-policy. Check that the sampler gets the new weights, and that it samples at"
        f" temperature {history.settings.agent.temperature:g} with no top-p or top-k.",
        remedy=remedy(history.settings),
        shown_by=is_above,
        mild=mild,
    )
