"""The reward, and how many groups had something to learn from. Left-out rollouts count nowhere."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.monitoring.signal import Signal
from delta_world.monitoring.tally import Tally, pass_rates, share

_FIGURES = {
    "reward": ("reward", "Mean reward"),
    "all_fail_share": ("all_fail_ratio", "Share of groups in which every rollout failed"),
    "mixed_share": ("mixed_ratio", "Share of groups with both passes and failures"),
    "all_pass_share": ("all_pass_ratio", "Share of groups in which every rollout passed"),
}
_SPANS = [("", "", "in the step"), ("window.", "window_", "over the latest steps")]
_SPLITS = [("", "", ""), ("_by_family.{family}", "family_", ", by family"), ("_by_kind.{kind}", "kind_", ", by kind")]

SIGNALS = [
    Signal(f"{within}{key}{by}", f"{span}{split}{name}", f"{meaning} {when}{how}.")
    for key, (name, meaning) in _FIGURES.items()
    for within, span, when in _SPANS
    for by, split, how in _SPLITS
]


def summarize(tallies: Sequence[Tally]) -> Record:
    figures = _outcomes(tallies)
    for split, values in {"family": [t["family"] for t in tallies], "kind": [t["kind"] for t in tallies]}.items():
        parts = {
            value: _outcomes([group for group, own in zip(tallies, values, strict=True) if own == value])
            for value in sorted(set(values))
        }
        figures |= {f"{key}_by_{split}": {value: part[key] for value, part in parts.items()} for key in _FIGURES}
    return figures


def _outcomes(tallies: Sequence[Tally]) -> Record:
    rates = pass_rates(tallies)
    return {
        "reward": share(sum(group["passed"] for group in tallies), sum(group["kept"] for group in tallies)),
        "all_fail_share": mean_of(rate == 0 for rate in rates),
        "mixed_share": mean_of(0 < rate < 1 for rate in rates),
        "all_pass_share": mean_of(rate == 1 for rate in rates),
    }


def mean_reward(rollouts: Iterable[Rollout]) -> float | None:
    return mean_of(rollout.reward for rollout in rollouts if rollout.kept)


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are there; `None` if none is."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
