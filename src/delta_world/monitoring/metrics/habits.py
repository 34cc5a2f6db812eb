"""Habits: how episodes end, the commands that decide each family, and claims of success with nothing done."""

from collections.abc import Sequence

from delta_world.core.formats import Record
from delta_world.core.rollout import Ending
from delta_world.monitoring.habits import EMPTY_CLAIM, commands_of
from delta_world.monitoring.signal import Signal
from delta_world.monitoring.tally import Tally, of_family, share

_ENDINGS = [ending.value for ending in Ending if ending is not Ending.ENVIRONMENT_ERROR]
_CUT_SHORT = [Ending.TURN_LIMIT, Ending.LENGTH, Ending.CONTEXT]

_FIGURES = {
    "ending_shares.{ending}": ("ending_ratio", "Share of rollouts that ended in each way"),
    "command_shares.{family}.{command}": ("command_ratio", "Share of a family's rollouts that ran each key command"),
    "empty_claim_share": ("empty_claim_ratio", "Share of rollouts that claimed success and had changed nothing"),
    "truncation_rate": ("truncation_ratio", "Share of rollouts cut off by a limit on turns or tokens"),
}
_SPANS = [("", "", "in the step"), ("window.", "window_", "over the latest steps"), ("start.", "start_", "for S0")]

SIGNALS = [
    Signal(within + key, span + name, f"{meaning}, {when}.")
    for key, (name, meaning) in _FIGURES.items()
    for within, span, when in _SPANS
]


def summarize(tallies: Sequence[Tally]) -> Record:
    families = sorted({group["family"] for group in tallies})
    return {
        "ending_shares": {ending: _share(tallies, ending) for ending in _ENDINGS},
        "command_shares": {
            family: {command: _share(of_family(tallies, family), command) for command in commands_of(family)}
            for family in families
        },
        "empty_claim_share": _share(tallies, EMPTY_CLAIM),
        "truncation_rate": _share(tallies, *_CUT_SHORT),
    }


def _share(tallies: Sequence[Tally], *habits: str) -> float | None:
    shown = sum(group["habits"].get(habit, 0) for group in tallies for habit in habits)
    return share(shown, sum(group["kept"] for group in tallies))
