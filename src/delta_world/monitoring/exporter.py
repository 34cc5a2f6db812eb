"""What a run tells the outside while it works."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Literal, Protocol

from delta_world.core.formats import Record, append_to_log, read_log
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder


class RunState(StrEnum):
    """What a run is doing. The last four are how it ended."""

    STARTING = "starting"
    WARM_START = "warm_start"
    TRAINING = "training"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    STOPPED = "stopped"
    """By the guard."""
    INTERRUPTED = "interrupted"
    """By a signal."""
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    """Something that a rule of the guard saw. A run keeps its findings in `findings.jsonl`."""

    rule: str
    level: Literal["warn", "stop"]
    step: int
    """The step that it is about, or the last one done; 0 before the first."""
    seen: str
    advice: str
    subject: str = ""
    """The family, habit or budget that it is about, if the rule watches several."""
    file: str = ""
    """The file of rollouts that shows it, from the run folder, such as `rollouts/step-000004.jsonl.gz`."""
    lines: tuple[int, ...] = ()
    """Those rollouts, by their lines in `file`, counted from 1."""
    remedy: dict[str, str] = field(default_factory=dict)
    """Settings to try when resuming, as `--set` takes them. Empty if no setting is to blame."""
    time: str = ""
    """In ISO 8601."""

    @property
    def message(self) -> str:
        """What was seen, where, what to try, and how to change the rule."""
        shown = ", ".join(map(str, self.lines[:8])) + (f" and {len(self.lines) - 8} more" if self.lines[8:] else "")
        lines = f", line{'s' if self.lines[1:] else ''} {shown}" if shown else ""
        where = f" See {self.file}{lines}." if self.file else ""
        setting = f"guard.rules.{self.rule}={'warn' if self.level == 'stop' else 'off|warn|stop'}"
        options = " ".join(f"--set {key}={value}" for key, value in self.remedy.items())
        remedy = f" Try {options}." if options else ""
        return f"{self.seen}{where} {self.advice}{remedy} (To change this rule: {setting}.)"


def append_finding(folder: RunFolder, finding: Finding) -> None:
    append_to_log(folder.findings, asdict(finding))


def read_findings(folder: RunFolder) -> list[Finding]:
    return [Finding(**{**record, "lines": tuple(record["lines"])}) for record in read_log(folder.findings)]


class Exporter(Protocol):
    """`catalog.points` reads the signals out of each record.

    `live`, `finding`, `state` and `close` may be called from the guard's own thread, even during another call.
    """

    def step(self, figures: Record, groups: Groups) -> None:
        """A line of `metrics.jsonl`, and the step's rollouts. A resumed run repeats the steps after its checkpoint."""

    def evaluation(self, figures: Record) -> None:
        """A file of `evals/`."""

    def finding(self, finding: Finding) -> None:
        """It comes after the step or evaluation that it is about."""

    def live(self, figures: Record) -> None:
        """The figures of this moment, about once a second."""

    def state(self, state: RunState) -> None:
        """Called at each change."""

    def close(self) -> None:
        """Called once, after the last state."""
