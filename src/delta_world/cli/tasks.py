"""List tasks with their prompts."""

import argparse

from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.tasks import FAMILIES, SPLITS, get_task, task_ids


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", default="dev", help=f"{', '.join(SPLITS)} (default: dev)")
    parser.add_argument("--family", action="append", help=f"{', '.join(FAMILIES)}; may be repeated (default: all)")
    parser.add_argument("--per-family", type=int, default=40, metavar="N", help="tasks of each family (default: 40)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def chosen_tasks(arguments: argparse.Namespace) -> list[str]:
    if arguments.per_family < 1:
        raise UserError(f"--per-family must be at least 1, not {arguments.per_family}.")
    return task_ids(arguments.split, arguments.family, arguments.per_family)


def run(arguments: argparse.Namespace) -> None:
    progress = Progress(as_json=arguments.json)
    for task in map(get_task, chosen_tasks(arguments)):
        record = {"id": task.id, "family": task.family, "kind": task.kind, "prompt": task.prompt, "tables": task.tables}
        progress.record(record, f"{task.id} ({task.kind})\n{task.prompt}\n")
