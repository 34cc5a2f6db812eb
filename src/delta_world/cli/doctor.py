"""Check this machine and rehearse a run, as `train` does before it spends anything."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_model_options, add_settings_options, settings_from, start_flag
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where the run would go (default: here)"
    )
    add_model_options(parser)
    add_settings_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a check")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.preflight.doctor import doctor

    settings = settings_from(arguments, start_flag(arguments))
    work = doctor(settings, expand_home(arguments.out), Progress(as_json=arguments.json))
    return run_until_stopped(work, "The checks did not finish.")
