"""Collect a teacher's verified episodes from the train split in a file. The same command resumes."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_preset_option, add_settings_options, flags_from, settings_from
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress

_FLAGS = {"teacher": "warm_start.teacher", "per_family": "warm_start.per_family", "workspace": "workspace.url"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--teacher", help="solver (the default), anthropic:MODEL or openai:MODEL")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the episode file")
    parser.add_argument("--per-family", metavar="N", help="episodes of each family (default: warm_start.per_family)")
    parser.add_argument("--family", action="append", metavar="F", help="only this family; may be repeated")
    parser.add_argument("--workspace", metavar="URL", help="a running service (default: start one)")
    add_preset_option(parser)
    add_settings_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.training.sft.teach import teach

    families = [f"train.families={','.join(arguments.family)}"] if arguments.family else []
    settings = settings_from(arguments, [*flags_from(arguments, _FLAGS), *families])
    work = teach(settings, expand_home(arguments.out), Progress(as_json=arguments.json))
    return run_until_stopped(work, "All that was collected is kept, and the same command resumes.")
