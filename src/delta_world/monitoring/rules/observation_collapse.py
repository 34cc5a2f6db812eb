"""An observation loss that falls while reward collapses: the policy has found output that is easy to predict."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History, tallies_of
from delta_world.monitoring.rules._trends import average, clearly_below, earlier_windows, latest, span
from delta_world.monitoring.tally import pass_rates

LEVEL = "warn"
TREND = True

_REWARD_LEFT = 0.5
_LOSS_LEFT = 0.9


def on_step(history: History) -> Iterator[Concern]:
    recent, now = latest(history), pass_rates(history.window)
    better = [steps for steps in earlier_windows(history) if clearly_below(now, pass_rates(tallies_of(steps)))]
    if not better or not average(recent, "predict_loss"):
        return
    best = max(better, key=_reward)
    before, loss = average(best, "observation_loss"), average(recent, "observation_loss")
    if before and loss is not None and loss <= _LOSS_LEFT * before and _reward(recent) <= _REWARD_LEFT * _reward(best):
        yield Concern(
            f"From {span(best)} to {span(recent)} the observation loss fell from {before:.2f} to {loss:.2f}, while the"
            f" reward collapsed from {_reward(best):.2f} to {_reward(recent):.2f}. The truncation rate went from"
            f" {average(best, 'truncation_rate'):.2f} to {average(recent, 'truncation_rate'):.2f}.",
            "Look for calls that repeat until the episode is cut off. If it does not recover, use a lower λ.",
            shown_by=lambda rollout: rollout.kept and rollout.reward == 0,
        )


def _reward(steps: Sequence[Record]) -> float:
    return fmean(pass_rates(tallies_of(steps)))
