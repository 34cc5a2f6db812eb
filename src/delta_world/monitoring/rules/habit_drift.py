"""A useful habit of S0's that fades, or a bad one that spreads."""

from collections.abc import Iterator
from statistics import fmean

from delta_world.core.rollout import Ending
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.habits import EMPTY_CLAIM, commands_of, habits_of
from delta_world.monitoring.history import History
from delta_world.monitoring.rules._trends import clearly_below, latest, span
from delta_world.monitoring.tally import habit_rates, of_family

LEVEL = "warn"
TREND = True

_LEFT = 1 / 3
"""A habit has faded when no more than this much of it is left."""
_SPREAD = 0.25
"""A habit has spread when its share has risen by this much."""

_BAD = {
    EMPTY_CLAIM: "claim success with nothing done",
    Ending.TURN_LIMIT.value: "run out of turns",
    Ending.LENGTH.value: "run out of tokens in a turn",
    Ending.CONTEXT.value: "run out of context",
}


def on_step(history: History) -> Iterator[Concern]:
    yield from _drift(history, Ending.SUBMITTED.value, "end with submit")
    for habit, meaning in _BAD.items():
        yield from _drift(history, habit, meaning)
    for family in sorted({group["family"] for group in history.window}):
        for command in commands_of(family):
            yield from _drift(history, command, f"use `{command}` in family {family}", family)


def _drift(history: History, habit: str, meaning: str, family: str = "") -> Iterator[Concern]:
    start, now = (
        habit_rates(of_family(tallies, family) if family else tallies, habit)
        for tallies in (history.start_tallies, history.window)
    )
    bad = habit in _BAD
    if bad:
        drifted = clearly_below(start, now) and fmean(now) >= fmean(start) + _SPREAD
    else:
        drifted = clearly_below(now, start) and fmean(now) <= _LEFT * fmean(start)
    if drifted:
        yield Concern(
            f"The share of rollouts that {meaning} {'rose' if bad else 'fell'} from {fmean(start):.2f} for S0"
            f" to {fmean(now):.2f} over {span(latest(history))}.",
            "Read some, and check the reward of each family. The grpo-kl arm and a lower train.learning_rate both"
            " keep a policy nearer to S0.",
            f"{family} {habit}".strip(),
            shown_by=lambda r: r.kept and family in ("", r.family) and (habit in habits_of(r)) == bad,
        )
