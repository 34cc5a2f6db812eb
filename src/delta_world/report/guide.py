"""The guide's panel, which only guided runs have."""

from collections.abc import Sequence

from delta_world.monitoring.panels import GUIDE_PANEL, Panel
from delta_world.report.runs import Run


def guide_panels(runs: Sequence[Run]) -> list[Panel]:
    return [GUIDE_PANEL] if any("guide" in line for run in runs for line in run.steps) else []
