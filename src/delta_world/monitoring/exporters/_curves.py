"""The charted signals step by step, thinned so that a run of any length has about as many points as a short one."""

from collections.abc import Iterable
from math import ceil

from delta_world.monitoring.catalog import SIGNALS
from delta_world.monitoring.panels import GUIDE_PANEL, PANELS
from delta_world.monitoring.signal import PREFIX, Point, Signal

MOST_POINTS = 100
"""Besides the run's first step and its last."""

_CHARTED = {signal for panel in (*PANELS, GUIDE_PANEL) for signal in panel.signals} | {SIGNALS["window_family_reward"]}
_SPIKY = {
    SIGNALS[name]
    for name in (
        "max_seq_mult_prob_error",
        "corrupted_rollouts",
        "gen_kl_error",
        "max_logprob_gap_nats",
        "environment_errors",
        "retries",
    )
}
"""Thinning must not hide a spike, so a point of these is the largest value since the point before."""


def curve_metric(signal: Signal) -> str:
    return f"{PREFIX}history_{signal.name}"


class Curves:
    """Of the steps, or of the evaluations."""

    def __init__(self, steps: int) -> None:
        self.points: list[Point] = []
        """Each has the label `step`."""
        self._stride = max(ceil(steps / MOST_POINTS), 1)
        self._shown_stretch = -1
        self._held: list[Point] = []

    def add(self, step: int, points: Iterable[Point]) -> None:
        peaks = {point.signal: point.value for point in self._held if point.signal in _SPIKY}
        self._held = [
            Point(signal, {**labels, "step": str(step)}, max(value, peaks.get(signal, value)))
            for signal, labels, value in points
            if signal in _CHARTED
        ]
        if step // self._stride > self._shown_stretch:
            self._shown_stretch = step // self._stride
            self.flush()

    def flush(self) -> None:
        """Show the latest step, whatever its number."""
        self.points += self._held
        self._held = []
