"""The checks before any money is spent: first of the machine, then a rehearsal of all that could fail hours later."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.formats import read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import require_train_extra
from delta_world.engines.shared import SharedEngine
from delta_world.environment import open_environment
from delta_world.preflight.doctor import machine
from delta_world.preflight.doctor.check import Check, refuse_failed
from delta_world.training.checks import check_settings

__all__ = ["check_machine", "doctor", "rehearse"]

_Show = Callable[[Check], None]


def check_machine(settings: Settings, out: Path, progress: Progress) -> None:
    """Print a line for each check that opens no model, and refuse if any fails."""
    _check_machine(settings, out, lambda check: progress.line(check.line))


async def rehearse(
    settings: Settings, environment: Environment, out: Path, progress: Progress, engines: SharedEngine
) -> None:
    """Try each operation once, unless this run has passed with the same set-up. It spoils the engine's weights."""
    if "rehearsal" in settings.doctor.skip:
        return
    passed, setup = RunFolder(out).checks, machine.setup(settings)
    if passed.exists() and read_record(passed)["setup"] == setup:
        progress.line(Check("rehearsal", "ok", "passed before, with the same versions, GPUs and engine").line)
        return
    checks = await _rehearse(settings, environment, out, engines, lambda check: progress.line(check.line))
    write_record(passed, {"setup": setup, "checks": [asdict(check) for check in checks]})


async def doctor(settings: Settings, out: Path, progress: Progress) -> None:
    """Every check that a run in `out` would start with. Nothing is left behind."""

    def show(check: Check) -> None:
        progress.record(asdict(check), check.line)

    check_settings(settings)
    require_train_extra()
    _check_machine(settings, out, show)
    if "rehearsal" not in settings.doctor.skip:
        async with open_environment(settings.workspace) as environment:
            with closing(SharedEngine(settings)) as engines:
                await _rehearse(settings, environment, out, engines, show)
    progress.line("No check failed.")


def _check_machine(settings: Settings, out: Path, show: _Show) -> None:
    checks = []
    for check in machine.checks(settings, out):
        show(check)
        checks.append(check)
    refuse_failed(checks)


async def _rehearse(
    settings: Settings, environment: Environment, out: Path, engines: SharedEngine, show: _Show
) -> list[Check]:
    from delta_world.preflight.doctor.rehearsal import run_rehearsal  # Imports torch.

    checks = []

    def report(check: Check) -> None:
        show(check)
        checks.append(check)
        refuse_failed([check])

    await run_rehearsal(settings, environment, out, engines, report)
    return checks
