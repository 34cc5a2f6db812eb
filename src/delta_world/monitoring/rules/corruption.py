"""Corrupted rollouts in two of five steps, or in too much of one step or evaluation. The study's came and went."""

from collections.abc import Iterator
from dataclasses import replace

from delta_world.core.formats import Record
from delta_world.core.settings import Settings
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.rules._sampler import remedy

LEVEL = "stop"
REPEAT_AFTER = 5

_STEPS = 5


def on_step(history: History) -> Iterator[Concern]:
    last = history.last
    if last["corrupted"]:
        before = [str(step["step"]) for step in history.steps[-_STEPS:-1] if step.get("corrupted")]
        again = f" So had step {' and '.join(before)}." if before else ""
        yield _concern(history.settings, f"Step {last['step']}", last, "the update", again)


def on_scored_evaluation(history: History, agreement: Record) -> Iterator[Concern]:
    if agreement["corrupted"]:
        model = f"after step {history.last['step']}" if history.steps else "of S0"
        concern = _concern(history.settings, f"The evaluation {model}", agreement, "its pass@1")
        yield replace(concern, subject="evaluation")


def _concern(settings: Settings, what: str, agreement: Record, spared: str, again: str = "") -> Concern:
    cause = (
        "This is the drill."
        if settings.guard.drill_share
        else "`delta-world inspect` shows where each turned, and `delta-world diagnose` finds the setting at fault."
    )
    return Concern(
        f"{what} had corrupted rollouts: {agreement['corrupted']} ({agreement['corrupted_share']:.0%}), with sampler"
        f" and trainer up to {agreement['max_logprob_gap']:.0f} nats apart on a token and a worst probability ratio of"
        f" {agreement['max_seq_mult_prob_error']:.1e}.{again}",
        f"They were kept out of {spared}. {cause}",
        remedy=remedy(settings),
        shown_by=lambda rollout: rollout.corrupted,
        mild=not again and agreement["corrupted_share"] <= settings.guard.max_corrupted_share,
    )
