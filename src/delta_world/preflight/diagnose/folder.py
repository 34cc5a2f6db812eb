"""A diagnosis's folder. A row is one or more short runs, and what any of them measured is never thrown away."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.resume import changes_between, check_empty_or_ours, describe_changes, locked
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.preflight.diagnose.verdict import STUDY_ROWS, Result, Row, Step

_STATE = "diagnosis.json"
_SAMPLER_ITSELF = ("engine.name", "sampler.python", "sampler.url")
"""A run may change these when it resumes, but rows from two samplers say nothing about each other."""


class DiagnosisFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.sft = RunFolder(path / "s0")
        self._state = read_record(path / _STATE) if (path / _STATE).exists() else {"settings": {}, "rows": {}}

    def begin(self, settings: Settings, rows: Sequence[Row]) -> list[int]:
        """Store the settings and the rows, and give the rows' numbers. The study's rows have theirs."""
        tree, stored = settings.model_dump(mode="json"), self._state["settings"]
        fixed = {key.name: key.value_in(tree) for key in KEYS if not key.may_change or key.name in _SAMPLER_ITSELF}
        clashes = changes_between(stored, fixed)
        outdates_sft = self.sft.start.exists() and not set(clashes) <= set(_SAMPLER_ITSELF)
        if outdates_sft or (clashes and any(result.steps for result in self.results())):
            changes = describe_changes(clashes)
            raise UserError(f"{self.path} holds a diagnosis with other settings: {changes}. Name another folder.")
        self._state["settings"] = fixed
        numbers = [self._number(row) for row in dict.fromkeys(rows)]
        self._store()
        return numbers

    def results(self) -> list[Result]:
        return [self.result(number) for number in sorted(map(int, self._state["rows"]))]

    def result(self, number: int) -> Result:
        entry = self._state["rows"][str(number)]
        runs = (RunFolder(self.path / _name(number, run)) for run in range(1, entry["runs"] + 1))
        steps = [_step(line) for run in runs for line in run.read_metrics()]
        return Result(number, Row(**entry["row"]), steps, entry["failure"])

    def new_run(self, number: int) -> str:
        """The name of a row's next run."""
        entry = self._state["rows"][str(number)]
        entry.update(runs=entry["runs"] + 1, failure=None)
        self._store()
        return _name(number, entry["runs"])

    def record_failure(self, number: int, failure: str) -> None:
        self._state["rows"][str(number)]["failure"] = failure
        self._store()

    def _number(self, row: Row) -> int:
        known = {Row(**entry["row"]): int(number) for number, entry in self._state["rows"].items()}
        if row not in known:
            known[row] = STUDY_ROWS.index(row) + 1 if row in STUDY_ROWS else max([len(STUDY_ROWS), *known.values()]) + 1
            self._state["rows"][str(known[row])] = {"row": asdict(row), "runs": 0, "failure": None}
        return known[row]

    def _store(self) -> None:
        write_record(self.path / _STATE, self._state)


@contextmanager
def claim_diagnosis(path: Path) -> Iterator[DiagnosisFolder]:
    check_empty_or_ours(path, _STATE, "diagnosis")
    with locked(path):
        yield DiagnosisFolder(path)


def _name(number: int, run: int) -> str:
    return f"row-{number}-{run}"


def _step(line: Record) -> Step:
    scored = line["episodes"] - line["environment_errors"]
    return Step(scored, line["corrupted"], line["step_s"], line["max_logprob_gap"] or 0.0, first=line["step"] == 1)
