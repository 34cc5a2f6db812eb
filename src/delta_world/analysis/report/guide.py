"""The guide's panel, which only guided runs have."""

from collections.abc import Sequence

from delta_world.analysis.report.runs import Run
from delta_world.signals.catalog import SIGNALS
from delta_world.signals.panels import Chart, Panel

_PANEL = Panel(
    "The guide",
    "A guided kind's strength falls as its reward rises, until its demonstrations are withdrawn.",
    "Demonstrations are in none of the reward figures, and no evaluation has help.",
    (
        Chart("Strength", {"strength": SIGNALS["guide_strength"]}, "share"),
        Chart("Demonstrations in the batch", {"demonstrations": SIGNALS["guide_demonstrations"]}, "number"),
    ),
)


def guide_panels(runs: Sequence[Run]) -> list[Panel]:
    return [_PANEL] if any("guide" in line for run in runs for line in run.steps) else []
