"""The checks before any money is spent: first of the machine, then a rehearsal of all that could fail hours later.

The modules that make them import torch, so they are imported late.
"""

from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from delta_world.core.environment import Environment
from delta_world.core.errors import UserError
from delta_world.core.formats import read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import require_train_extra
from delta_world.engines.shared import SharedEngine
from delta_world.environment import open_environment
from delta_world.training.checks import check_model, check_settings

GIB = 2**30


@dataclass(frozen=True)
class Check:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Checklist:
    """Prints each check as it ends. With `--json`, only the `doctor` command prints them as records."""

    def __init__(self, progress: Progress, *, as_records: bool = False) -> None:
        self.checks: list[Check] = []
        self._progress = progress
        self._as_records = as_records

    def add(self, check: Check) -> None:
        self.checks.append(check)
        line = f"check {check.check:<9} {check.status:<7} {check.detail}"
        if self._as_records:
            self._progress.record(asdict(check), line)
        else:
            self._progress.line(line)

    def require_passed(self) -> None:
        if failed := [f"The {c.check} check failed: {c.detail}." for c in self.checks if c.status == "failed"]:
            raise UserError(" ".join(failed))


def check_machine(settings: Settings, out: Path, progress: Progress, *, as_records: bool = False) -> None:
    """Print each check that loads no weights, and then raise `UserError` if any failed."""
    from delta_world.preflight.doctor import machine

    checklist = Checklist(progress, as_records=as_records)
    for check in machine.checks(settings, out):
        checklist.add(check)
    checklist.require_passed()


async def rehearse(
    settings: Settings, environment: Environment, out: Path, progress: Progress, engines: SharedEngine
) -> None:
    """Try each operation once, unless this run has passed with the same set-up."""
    from delta_world.preflight.doctor import machine, rehearsal

    if "rehearsal" in settings.doctor.skip:
        return
    passed, setup, checklist = RunFolder(out).checks, machine.setup(settings), Checklist(progress)
    if passed.exists() and read_record(passed)["setup"] == setup:
        checklist.add(Check("rehearsal", "ok", "passed before, with the same versions, GPUs and engine"))
        return
    await rehearsal.run(settings, environment, out, engines, checklist)
    write_record(passed, {"setup": setup, "checks": [asdict(check) for check in checklist.checks]})


async def doctor(settings: Settings, out: Path, progress: Progress) -> None:
    """Every check that a run in `out` would start with. Nothing is left behind."""
    check_settings(settings)
    check_model(settings)
    require_train_extra()
    from delta_world.preflight.doctor import rehearsal

    check_machine(settings, out, progress, as_records=True)
    if "rehearsal" not in settings.doctor.skip:
        async with open_environment(settings.workspace) as environment:
            with closing(SharedEngine(settings)) as engines:
                await rehearsal.run(settings, environment, out, engines, Checklist(progress, as_records=True))
    progress.line("No check failed.")


def size(count: float) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / 2**20:.0f} MiB"
