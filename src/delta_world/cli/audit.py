"""Find the instances that no model solved, and the step that they leave out. Exits with 1 if the solver fails any."""

import argparse
import asyncio

from delta_world.cli.solve import add_workspace_options, workspace_from
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.tasks import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=expand_home,
        metavar="RUN",
        help="a run, a folder that `eval` wrote to, or a folder of those",
    )
    parser.add_argument("--split", default="dev", help=f"{', '.join(SPLITS)} (default: dev)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a kind, and then a summary")
    add_workspace_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from delta_world.evaluation.audit import audit
    from delta_world.evaluation.audit.lines import describe

    progress = Progress(as_json=arguments.json)
    records = asyncio.run(audit(arguments.runs, arguments.split, workspace_from(arguments), progress))
    for record in records:
        progress.record(record, describe(record))
    return int(any(record["event"] in ("broken", "unproved") for record in records))
