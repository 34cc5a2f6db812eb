"""Set arms side by side over seeds: paired differences with intervals, and a report with their curves."""

import argparse

from delta_world.cli.report import check_page
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.tasks import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=expand_home, metavar="RUN", help="a run, or a folder of runs such as a study"
    )
    parser.add_argument("--split", default="dev", help=f"{', '.join(SPLITS)} (default: dev)")
    parser.add_argument(
        "--baseline", metavar="ARM", help="the arm to hold the others against, or one of its runs (default: grpo)"
    )
    parser.add_argument(
        "--out",
        type=expand_home,
        metavar="FILE",
        help="the page to write (default: compare-SPLIT.html, in the folder of runs, or else the current one)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> None:
    from delta_world.report.comparison import compare_and_report

    if arguments.out and not arguments.out.is_dir():
        check_page(arguments.out)
    progress = Progress(as_json=arguments.json)
    compare_and_report(arguments.runs, arguments.split, progress, baseline=arguments.baseline, out=arguments.out)
