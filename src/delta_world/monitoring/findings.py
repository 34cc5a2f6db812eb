"""What the guard's rules find, and how a run stores it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Literal

from delta_world.core.formats import append_to_log, read_log
from delta_world.core.rollout import Groups, Rollout
from delta_world.core.run_folder import RunFolder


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


@dataclass
class Reporter:
    """A rule calls this with what it saw. It knows the rest of the finding, and the rollouts stored in `file`."""

    rule: str
    level: Literal["warn", "stop"]
    step: int
    groups: Groups
    file: Path
    findings: list[Finding] = field(default_factory=list)

    def __call__(
        self,
        seen: str,
        advice: str,
        *,
        subject: str = "",
        remedy: dict[str, str] | None = None,
        shown_by: Callable[[Rollout], bool] | None = None,
        warn_only: bool = False,
    ) -> None:
        """`shown_by` picks out the rollouts that show it. If none does, the problem is over and is not reported."""
        rollouts = enumerate(chain.from_iterable(self.groups), 1)
        lines = tuple(line for line, rollout in rollouts if shown_by and shown_by(rollout))
        if shown_by and not lines:
            return
        level = "warn" if warn_only else self.level
        file = self.file.as_posix() if lines else ""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.findings.append(
            Finding(self.rule, level, self.step, seen, advice, subject, file, lines, remedy or {}, now)
        )


def append_finding(folder: RunFolder, finding: Finding) -> None:
    append_to_log(folder.findings, asdict(finding))


def read_findings(folder: RunFolder) -> list[Finding]:
    return [Finding(**{**record, "lines": tuple(record["lines"])}) for record in read_log(folder.findings)]
