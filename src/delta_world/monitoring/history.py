"""The run so far, as the signals and the guard's rules see it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from delta_world.core.formats import Record, read_record, read_rollout_groups
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.exporter import Finding, read_findings
from delta_world.monitoring.tally import Tally, tally


@dataclass
class History:
    settings: Settings
    steps: list[Record] = field(default_factory=list)
    """The lines of `metrics.jsonl`. Those that an earlier release wrote lack keys."""
    findings: list[Finding] = field(default_factory=list)
    start: Record = field(default_factory=dict)
    """S0's evaluation; empty if there is none."""
    start_tallies: list[Tally] = field(default_factory=list)

    def read(self, folder: RunFolder) -> None:
        """Take up what a run's folder holds."""
        self.steps, self.findings = folder.read_metrics(), read_findings(folder)
        if folder.evaluation(0).exists():
            stored = folder.evaluation_rollouts(0)
            self.take_start(read_record(folder.evaluation(0)), read_rollout_groups(stored) if stored.exists() else [])

    def take_start(self, figures: Record, groups: Iterable[Sequence[Rollout]]) -> None:
        self.start, self.start_tallies = figures, [tally(group) for group in groups]

    @property
    def last(self) -> Record:
        return self.steps[-1]

    @property
    def window(self) -> list[Tally]:
        """The groups of the latest steps."""
        return tallies_of(self.steps[-self.settings.guard.window :])


def tallies_of(steps: Iterable[Record]) -> list[Tally]:
    return [group for step in steps for group in step.get("groups", ())]
