"""The command of the chart's trainer pod: wait for the run's turn, train, and say what to type next."""

import argparse
import shlex
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from delta_world.cli import main as cli
from delta_world.cluster.volume import NotYet, take_turn
from delta_world.core.errors import GuardStop, UserError
from delta_world.core.resume import kept_task_choice
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.monitoring.findings import read_findings

EXIT_LATER = 75
"""The Job starts another pod after a pause, and does not count this one as a failure."""

_CHART_VALUES = {"sampler.eager": "sampler.eager", "train.steps": "steps", "warm_start.teacher": "teacher"}
"""Settings that have a value of their own in the chart. The others are under `settings`."""


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--out", "--config"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--preset", "--upgrade", "--fetch"):
        parser.add_argument(name, required=True)
    parser.add_argument("--wait-s", type=float, required=True)
    given = parser.parse_args(argv)
    try:
        with ExitStack() as stack:
            start = _await_turn(stack, given)
            train = ["train", f"--out={given.out}", f"--preset={given.preset}", f"--config={given.config}"]
            code = cli.main([*train, f"--start={start}"] if start else train)
    except NotYet as reason:
        print(f"{reason} This pod gives its GPU back, and another follows.")
        return EXIT_LATER
    except UserError as error:
        print(f"delta-world: {error}", file=sys.stderr)
        code = cli.EXIT_USER_ERROR
    print(advice(code, RunFolder(given.out), given.upgrade, given.fetch), flush=True)
    return code


def advice(code: int, folder: RunFolder, upgrade: str, fetch: str) -> str:
    fetching = f"Fetch the report{'' if code else ' and the model'}:\n  {fetch}"
    if code == 0:
        return fetching
    if code == GuardStop.EXIT_CODE:
        stops = [finding for finding in read_findings(folder) if finding.level == "stop"]
        remedy = {key: value for stop in stops if stop.step == stops[-1].step for key, value in stop.remedy.items()}
        options = "".join(f" --set {_as_value(key, value)}" for key, value in remedy.items())
        return f"The Job is not restarted. {fetching}\nResume the run:\n  {upgrade}{options}"
    if code == cli.EXIT_USER_ERROR:
        return (
            "The Job is not restarted. Add the correction to this command, with `settings.` before a setting's name."
            f" For a new folder, add --set runSuffix=NAME.\n  {upgrade}"
        )
    return f"The Job's next pod resumes the run. If the Job has failed for good, resume with:\n  {upgrade}"


def _as_value(key: str, value: str) -> str:
    escaped = value.replace(",", r"\,")
    return shlex.quote(f"{_CHART_VALUES.get(key, f'settings.{key}')}={escaped}")


def _await_turn(stack: ExitStack, given: argparse.Namespace) -> Path | None:
    settings = load_settings(given.preset, given.config, base=kept_task_choice(given.out))
    deadline, told = time.monotonic() + given.wait_s, ""
    while True:
        try:
            return stack.enter_context(take_turn(given.out, settings))
        except NotYet as reason:
            if time.monotonic() >= deadline:
                raise
            if str(reason) != told:
                print(f"{reason} Waiting.", flush=True)
                told = str(reason)
        time.sleep(2)


if __name__ == "__main__":
    sys.exit(main())
