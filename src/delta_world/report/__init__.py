"""The report: one HTML file that needs nothing else, for one run or several."""

from collections.abc import Sequence
from pathlib import Path

from delta_world.core.files import write_text
from delta_world.core.run_folder import RunFolder
from delta_world.report.page import render_report
from delta_world.report.runs import read_runs


def write_report(folder: RunFolder) -> None:
    """Refresh a run's own report. What is made of each file of rollouts is cached, so this is cheap after a step."""
    write_joint_report([folder], folder.report)


def write_joint_report(folders: Sequence[RunFolder], out: Path) -> None:
    """Lay any number of runs over each other in one page."""
    write_text(out, render_report(read_runs(folders)))
