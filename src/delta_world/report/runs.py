"""What the report reads of a run."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_log, read_record
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation import stored_shapes
from delta_world.monitoring.exporter import Finding, read_findings
from delta_world.report.earlier import complete_steps
from delta_world.report.evaluated import read_results
from delta_world.report.packs import Pack, pack
from delta_world.report.stored import Stored
from delta_world.report.token_text import TokenText, find_token_text

_SAMPLE_BYTES = 7_000_000
"""For the compressed rollouts of a page, shared evenly among its runs and all the steps that they will take."""
_WHOLE_SHARES = 4
"""A step's corrupted and named rollouts may take this many of its shares before they are clipped."""
_MOST_SAMPLED_STEPS = 200


@dataclass(frozen=True)
class RolloutFile:
    name: str
    """From the run folder, as a finding names it."""
    step: int
    is_evaluation: bool
    pack: Pack | None
    """`None` if the file is damaged."""


@dataclass(frozen=True)
class Run:
    name: str
    settings: Record
    steps: list[Record]
    evaluations: list[Record]
    findings: list[Finding]
    files: list[RolloutFile]
    usage: Record
    """The latest record of the time and money spent. An earlier release kept neither."""
    has_summary: bool
    guarded: bool
    """Whether the release that ran it had a guard."""
    has_token_text: bool
    results: list[tuple[str, Record]] = field(default_factory=list)
    """What `delta-world eval` stored, each after its split or `world-model`."""

    @property
    def done(self) -> int:
        return self.steps[-1]["step"] if self.steps else 0

    @property
    def start(self) -> Record:
        """S0's evaluation; empty if there is none."""
        return next((evaluation for evaluation in self.evaluations if evaluation["step"] == 0), {})

    @property
    def finished(self) -> bool:
        """A run writes its last report before its summary."""
        last_part = self.evaluations if self.settings["eval"].get("enabled", True) else self.steps
        return self.has_summary or any(record["step"] == self.settings["train"]["steps"] for record in last_part)

    def is_past(self, finding: Finding) -> bool:
        """Whether it is a stop that the run was resumed from, there or from an earlier checkpoint."""
        return finding.level == "stop" and (self.has_summary or self.done != finding.step)


def read_runs(folders: Sequence[RunFolder]) -> list[Run]:
    """Each is named by as much of its path as tells it from the others."""
    by_path = {folder.path.resolve(): folder for folder in folders}
    names = [path.name for path in by_path]
    if len(set(names)) < len(names):
        names = [str(path.relative_to(os.path.commonpath(list(by_path)))) for path in by_path]
    size = _SAMPLE_BYTES // len(by_path)
    return [_read_run(folder, name, size) for folder, name in zip(by_path.values(), names, strict=True)]


def read_figures(folder: RunFolder) -> Run:
    """A run without its rollouts, which is quick to read."""
    if not folder.settings.is_file():
        raise UserError(f"{folder.path} is not a run folder: {_why_not(folder.path)}")
    settings, stored = read_record(folder.settings, stored_shapes.SETTINGS), folder.read_metrics(stored_shapes.STEP)
    evaluations = folder.read_evaluations(stored_shapes.EVALUATION)
    read_log(folder.findings, stored_shapes.FINDING)
    start = next((evaluation for evaluation in evaluations if evaluation["step"] == 0), {})
    usages = stored[-1:] + ([read_record(folder.usage, stored_shapes.USAGE)] if folder.usage.exists() else [])
    return Run(
        name=folder.path.name,
        settings=settings,
        steps=_with_withdrawn_kinds(complete_steps(folder, stored, settings, start)),
        evaluations=evaluations,
        findings=read_findings(folder),
        files=[],
        usage=max(usages, key=lambda usage: usage.get("spent_s", 0), default={}),
        has_summary=folder.summary.exists(),
        guarded=bool(settings.get("guard")),
        has_token_text=False,
    )


def _read_run(folder: RunFolder, name: str, size: int) -> Run:
    run, text = read_figures(folder), find_token_text(folder)
    files = list(_files(folder, run.settings, run.findings, text, size))
    return replace(run, name=name, files=files, has_token_text=text is not None, results=list(read_results(folder)))


def _with_withdrawn_kinds(steps: list[Record]) -> list[Record]:
    """A kind that is not guided at a step has no figures there, and a line would be drawn straight across the gap."""
    idle = {kind: {"strength": 0, "demonstrations": 0} for line in steps for kind in line.get("guide", ())}
    return [{**line, "guide": idle | line.get("guide", {})} for line in steps] if idle else steps


def _why_not(path: Path) -> str:
    if not path.is_dir():
        return "it is a file. For a dump, see `delta-world inspect`." if path.exists() else "it does not exist."
    inner = sorted(str(settings.parent) for settings in path.glob("*/settings.json"))
    return "it has no settings.json." + (f" The runs in it are: {' '.join(inner)}" if inner else "")


def _files(
    folder: RunFolder, settings: Record, findings: Sequence[Finding], text: TokenText | None, size: int
) -> Iterator[RolloutFile]:
    # The shares follow the plan, not the progress, so that a refresh finds every earlier pack as it was.
    planned, every = settings["train"]["steps"], settings["eval"]["every"]
    stride = math.ceil(planned / _MOST_SAMPLED_STEPS) or 1
    share = size // (math.ceil(planned / stride) + math.ceil(planned / every) + 1)
    for step, path in sorted(folder.by_step("rollouts") + folder.by_step("evals"), key=lambda found: found[0]):
        if path.suffix == ".gz" and (file := Stored.at(path)):
            name, is_evaluation = path.relative_to(folder.path).as_posix(), path == folder.evaluation_rollouts(step)
            named = frozenset(line for finding in findings if finding.file == name for line in finding.lines)
            sample = share if is_evaluation or (step - 1) % stride == 0 else 0
            whole = _WHOLE_SHARES * share // stride
            yield RolloutFile(name, step, is_evaluation, pack(file, named, text, sample, whole))
