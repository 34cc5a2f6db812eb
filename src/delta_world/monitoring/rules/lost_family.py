"""A family that the policy could solve and no longer can. The mean reward hides it while other families rise."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History, tallies_of
from delta_world.monitoring.rules._trends import clearly_below, earlier_windows, latest, span
from delta_world.monitoring.tally import Tally, of_family, pass_rates

LEVEL = "warn"
TREND = True

_LEFT = 1 / 4
"""A family is lost when no more than this much of its reward is left."""


def on_step(history: History) -> Iterator[Concern]:
    yield from _lost(history, history.window, f"over {span(latest(history))}", "")


def on_evaluation(history: History, figures: Record, tallies: Sequence[Tally]) -> Iterator[Concern]:
    if figures["step"]:
        yield from _lost(history, tallies, f"on dev after step {figures['step']}", " on dev")


def _lost(history: History, tallies: Sequence[Tally], when: str, split: str) -> Iterator[Concern]:
    earlier = {"for S0": history.start_tallies}
    earlier |= {f"over {span(steps)}": tallies_of(steps) for steps in earlier_windows(history)}
    for family in sorted({group["family"] for group in tallies}):
        now = pass_rates(of_family(tallies, family))
        rates = {then: pass_rates(of_family(groups, family)) for then, groups in earlier.items()}
        better = {then: fmean(before) for then, before in rates.items() if clearly_below(now, before)}
        if better and fmean(now) <= _LEFT * max(better.values()):
            then = max(better, key=better.__getitem__)
            seen = (
                f"Family {family} is being lost: its reward is {fmean(now):.2f} {when}, and was {better[then]:.2f}"
                f" {then}. Every rollout failed in {now.count(0)} of its {len(now)} groups."
                f" The mean over all families is {fmean(pass_rates(tallies)):.2f}."
            )
            yield _concern(seen, family, family + split)


def _concern(seen: str, family: str, subject: str) -> Concern:
    return Concern(
        seen,
        "Such groups give GRPO no gradient, so it seldom comes back. Look for a habit that it needs and that has faded;"
        " the grpo-kl and echo arms may hold on to it.",
        subject,
        shown_by=lambda rollout: rollout.kept and rollout.family == family and rollout.reward == 0,
    )
