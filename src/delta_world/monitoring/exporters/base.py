"""What an exporter is told while a run works, and what it can read of the run's past."""

import hashlib
import os

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.catalog import Source
from delta_world.monitoring.findings import Finding
from delta_world.monitoring.usage import RunState

CLOSE_S = 70
HURRIED_CLOSE_S = 5
"""After SIGTERM or Ctrl-C, the process itself has only ten seconds."""


class Exporter:
    """Its constructor must be quick and write nothing. Its methods may block or raise: they run on its own thread."""

    def step(self, metrics: Record, groups: Groups) -> None:
        """A line of `metrics.jsonl`, and the step's rollouts. A resumed run repeats the steps after its checkpoint."""

    def evaluation(self, metrics: Record) -> None:
        """A file of `evals/`."""

    def finding(self, finding: Finding) -> None:
        """It comes after the step or evaluation that it is about."""

    def live(self, metrics: Record) -> None:
        """The metrics of this moment, about once a second."""

    def state(self, state: RunState) -> None:
        """Called at each change."""

    def close(self) -> None:
        """Called once, after the last state."""


def run_name(settings: Settings, folder: RunFolder) -> str:
    """The same for every resumption, and different for `monday/grpo` and `tuesday/grpo`."""
    path = folder.path.resolve()
    name = settings.sinks.run_name or f"{path.name}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:4]}"
    return name.encode(errors="replace").decode()


def past(folder: RunFolder) -> list[tuple[Source, Record]]:
    """The steps and evaluations that a resumed run will not do again, in the order in which they were done."""
    done = folder.last_checkpoint()
    records: list[tuple[Source, Record]] = [("step", record) for record in folder.read_metrics()]
    records += [("evaluation", record) for record in folder.read_evaluations()]
    return sorted((entry for entry in records if entry[1]["step"] <= done), key=lambda entry: entry[1]["step"])
