"""Corrupted rollouts in two of five steps, or in too much of one. The study's came and went."""

from collections.abc import Iterator

from delta_world.signals.concern import Concern
from delta_world.signals.history import History
from delta_world.signals.rules._sampler import remedy

LEVEL = "stop"
REPEAT_AFTER = 5

_STEPS = 5


def on_step(history: History) -> Iterator[Concern]:
    last, settings = history.last, history.settings
    if not last["corrupted"]:
        return
    before = [str(step["step"]) for step in history.steps[-_STEPS:-1] if step.get("corrupted")]
    again = f" So had step {' and '.join(before)}." if before else ""
    cause = (
        "This is the drill."
        if settings.guard.drill_share
        else "`delta-world inspect` shows where each turned, and `delta-world diagnose` finds the setting at fault."
    )
    yield Concern(
        f"Step {last['step']} had corrupted rollouts: {last['corrupted']} ({last['corrupted_share']:.0%}), with sampler"
        f" and trainer up to {last['max_logprob_gap']:.0f} nats apart on a token and a worst probability ratio of"
        f" {last['max_seq_mult_prob_error']:.1e}.{again}",
        f"They were kept out of the update. {cause}",
        remedy=remedy(settings),
        shown_by=lambda rollout: rollout.corrupted,
        mild=not before and last["corrupted_share"] <= settings.guard.max_corrupted_share,
    )
