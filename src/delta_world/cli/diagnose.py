"""Find the sampler setting that corrupts rollouts, and the fastest that does not. The same command resumes."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_model_options, add_settings_options, settings_from, start_flag
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the diagnosis's folder")
    add_model_options(parser)
    parser.add_argument("--steps", type=int, default=4, metavar="N", help="steps in each row (default: 4)")
    parser.add_argument(
        "--row",
        action="append",
        dest="rows",
        metavar="ROW",
        help="a study row, 1 to 7, or one such as eager=false,prefill_chunk=4096; may be repeated (default: all seven)",
    )
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="rows that run together, each on its GPUs")
    add_settings_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.preflight.diagnose import diagnose
    from delta_world.preflight.diagnose.verdict import STUDY_ROWS, parse_row

    if min(arguments.steps, arguments.at_once) < 1:
        raise UserError("--steps and --at-once must be 1 or more.")
    settings = settings_from(arguments, start_flag(arguments))
    rows = [parse_row(text) for text in arguments.rows] if arguments.rows else STUDY_ROWS
    out, progress = expand_home(arguments.out), Progress(as_json=arguments.json)
    work = diagnose(settings, out, progress, rows=rows, steps=arguments.steps, at_once=arguments.at_once)
    return run_until_stopped(work, "The same command resumes the diagnosis.")
