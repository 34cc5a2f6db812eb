"""What the report reads of a run, and what it concludes: how the run ended, its gain, and which findings hold."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_log, read_record
from delta_world.core.resume import is_locked
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.environment import CATALOG
from delta_world.evaluation.intervals import Interval
from delta_world.evaluation.stored import RUN_SETTINGS, stored_by_eval
from delta_world.evaluation.summary import paired_gain
from delta_world.monitoring.guard import RULES, Guard
from delta_world.monitoring.history import History, Tally, same_tasks, tally
from delta_world.report.rollouts import FileVersion, TokenText, find_token_text, pack

_SAMPLE_BYTES = 7_000_000
"""For the compressed rollouts of a page, shared evenly among its runs and all the steps that they will take."""
_WHOLE_SHARES = 4
"""A step's corrupted and named rollouts may take this many of its shares before they are clipped."""
_MOST_SAMPLED_STEPS = 200
_ABOUT_THE_START = {("no_signal", ""), ("little_room", ""), ("first_step", ""), ("sampler_settings", "temperature")}
"""The rules and subjects that judge the SFT checkpoint or step 1, which no later step can change."""
_RAISED_ON: dict[FileVersion, set[tuple[str, str]]] = {}
"""A cache of the rules and subjects that the guard raises on a file of rollouts."""

# The fields that the report needs in a run's files.
_METRIC = (float, None)
_USAGE = {"spent_s?": float, "spent_dollars?": _METRIC, "state?": str, "saved_at?": str}
_STEP = {
    **_USAGE,
    "step": int,
    "environment_errors": int,
    "step_s": float,
    "reward": _METRIC,
    "corrupted?": int,
    "projected_dollars?": _METRIC,
    "groups?": [{"family": str, "kind": str, "kept": int, "passed": int, "habits": {"*": int}, "surprise": _METRIC}],
    "guide?": dict,
    "activity?": ({"t": [float], "generating": [float], "waiting": [float]}, None),
}
_EVALUATION = {"step": int, "pass_at_1": _METRIC, "environment_errors": int, "families": {"*": {"pass_at_1": _METRIC}}}
_FINDING = {
    **dict.fromkeys(("rule", "seen", "advice", "subject", "file"), str),
    "level": {"warn", "stop"},
    "step": int,
    "lines": [int],
    "remedy": dict,
}


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    name: str
    settings: Record
    steps: list[Record]
    evaluations: list[Record]
    findings: list[Record]
    usage: Record

    @property
    def done(self) -> int:
        return self.steps[-1]["step"] if self.steps else 0

    @property
    def start(self) -> Record:
        """The SFT checkpoint's evaluation; empty if there is none."""
        return next((evaluation for evaluation in self.evaluations if evaluation["step"] == 0), {})

    @property
    def latest(self) -> Record:
        """The latest evaluation after a step; empty if there is none."""
        return next((evaluation for evaluation in reversed(self.evaluations) if evaluation["step"]), {})

    @cached_property
    def state(self) -> str:
        """How it ended, by its stored `RunState`; or `running`, `killed`, or `ended` if it stored no state."""
        stored = self.usage.get("state")
        if stored in ("stopped", "interrupted", "failed"):
            return stored
        if stored == "finished" or self.folder.summary.exists():
            return "finished"
        if is_locked(self.folder.path):
            return "running"
        if stored:
            return "killed"
        return "stopped" if any((f["level"], f["step"]) == ("stop", self.done) for f in self.findings) else "ended"

    def gain(self, family: str | None = None) -> Interval | None:
        """In pass@1 since the SFT checkpoint, paired by task as in `compare`. It needs both evaluations' rollouts."""
        if not same_tasks(self.start, self.latest, family):
            return None
        return paired_gain(self._tallies(self.start), self._tallies(self.latest), family)

    def holds(self, finding: Record) -> bool:
        """A stop holds until the run is resumed, and a warning while its rule would still raise it."""
        if finding["level"] == "stop":
            return self.state == "stopped" and finding["step"] == self.done
        topic = finding["rule"], finding["subject"]
        if finding["step"] >= self.done or finding["rule"] not in RULES or topic in _ABOUT_THE_START:
            return True
        # A rule says nothing of a family in a step that does not play it.
        family = finding["subject"].partition(" ")[0]
        played = (line["step"] for line in self.steps if family in line.get("reward_by_family", ()))
        step = max(played, default=self.done) if finding["file"].startswith("rollouts") else self.done
        raised = self._raised_at(step) if step > finding["step"] else None
        return raised is None or topic in raised

    def _raised_at(self, step: int) -> set[tuple[str, str]] | None:
        """What a new guard finds in a step and in the latest evaluation; `None` if they cannot be judged."""
        with suppress(UserError, KeyError):
            raised = self._raised_on(self.folder.rollouts(step), step, {})
            if self.latest:
                return raised | self._raised_on(
                    self.folder.evaluation_rollouts(self.latest["step"]), self.done, self.latest
                )
            return raised
        return None

    def _raised_on(self, path: Path, step: int, evaluation: Record) -> set[tuple[str, str]]:
        if (file := FileVersion.at(path)) in _RAISED_ON:
            return _RAISED_ON[file]
        if not file or not (groups := file.groups()):
            raise UserError(f"{path} is missing or damaged.")
        # A rule that was turned off after its warning must still be asked.
        settings = load_settings(base={**self.settings, "guard": {**self.settings["guard"], "rules": {}}})
        steps = [line for line in self.steps if line["step"] <= step]
        guard = Guard(History(settings, steps, start=self.start, start_tallies=self._tallies(self.start)))
        found = guard.after_evaluation(evaluation, groups) if evaluation else guard.after_step(groups)
        if evaluation.get("corrupted"):
            found += guard.on_scored_evaluation(evaluation, groups)
        return _RAISED_ON.setdefault(file, {(finding.rule, finding.subject) for finding in found})

    def _tallies(self, evaluation: Record) -> list[Tally]:
        file = FileVersion.at(self.folder.evaluation_rollouts(evaluation["step"])) if evaluation else None
        return _tallies_in(file) if file else []

    @cached_property
    def token_text(self) -> TokenText | None:
        return find_token_text(self.folder)

    def rollout_files(self, runs: int) -> Iterator[Record]:
        """What a page of so many runs holds of each file. `name` is its path in the run, as a finding gives it."""
        # The shares follow the plan, not the progress, so that a refresh finds every earlier pack in the cache.
        folder, planned, every = self.folder, self.settings["train"]["steps"], self.settings["eval"]["every"]
        stride = math.ceil(planned / _MOST_SAMPLED_STEPS) or 1
        share = _SAMPLE_BYTES // runs // (math.ceil(planned / stride) + math.ceil(planned / every) + 1)
        for step, path in sorted(folder.by_step("rollouts") + folder.by_step("evals"), key=lambda found: found[0]):
            if path.suffix == ".gz" and (file := FileVersion.at(path)):
                name, is_evaluation = path.relative_to(folder.path).as_posix(), path == folder.evaluation_rollouts(step)
                named = frozenset(line for f in self.findings if f["file"] == name for line in f["lines"])
                sample = share if is_evaluation or (step - 1) % stride == 0 else 0
                held = pack(file, named, self.token_text, sample, _WHOLE_SHARES * share // stride)
                yield {"name": name, "step": step, "evaluation": is_evaluation, **held}

    @cached_property
    def results(self) -> list[Record]:
        """What `delta-world eval` stored for the models that the run still has. A damaged result is left out."""
        results = []
        for split in CATALOG.SPLITS:
            for step in sorted(dict(self.folder.by_step(f"evals/{split}"))):
                with suppress(UserError, OSError):
                    if found := stored_by_eval(self.folder, split, step):
                        results.append({**found.record, "split": split, "world_model": found.world_model})
        return results


def read_runs(folders: Sequence[RunFolder]) -> list[Run]:
    """Each is named by as much of its path as tells it from the others."""
    by_path = {folder.path.resolve(): folder for folder in folders}
    names = [path.name for path in by_path]
    if len(set(names)) < len(names):
        names = [str(path.relative_to(os.path.commonpath(list(by_path)))) for path in by_path]
    return [read_run(folder, name) for folder, name in zip(by_path.values(), names, strict=True)]


def read_run(folder: RunFolder, name: str) -> Run:
    """This is quick: rollouts are read only when they are asked for."""
    if not folder.settings.is_file():
        raise UserError(f"{folder.path} is not a run folder: {_why_not(folder.path)}")
    settings, steps = read_record(folder.settings, RUN_SETTINGS), folder.read_metrics(_STEP)
    # A kind that is not guided at a step has no metrics there, and its line would be drawn straight across the gap.
    if idle := {kind: {"strength": 0, "demonstrations": 0} for line in steps for kind in line.get("guide", ())}:
        steps = [{**line, "guide": idle | line.get("guide", {})} for line in steps]
    findings = read_log(folder.findings, _FINDING)
    usage = read_record(folder.usage, _USAGE) if folder.usage.exists() else steps[-1] if steps else {}
    return Run(folder, name, settings, steps, folder.read_evaluations(_EVALUATION), findings, usage)


@cache
def _tallies_in(file: FileVersion) -> list[Tally]:
    return [tally(group) for group in file.groups()]


def _why_not(path: Path) -> str:
    if not path.is_dir():
        return "it is a file. For a dump, see `delta-world inspect`." if path.exists() else "it does not exist."
    inner = sorted(str(settings.parent) for settings in path.glob("*/settings.json"))
    return "it has no settings.json, and no evaluation." + (f" The runs in it are: {' '.join(inner)}" if inner else "")
