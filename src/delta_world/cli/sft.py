"""Make an SFT checkpoint from episode files, for `train --start`. The same command resumes."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_preset_option, add_settings_options, flags_from, settings_from
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.engines import require_train_extra

_FLAGS = {"episodes": "warm_start.episodes", "per_family": "warm_start.per_family", "seed": "seed"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="episode files, as from teach, or any `messages` JSONL"
    )
    parser.add_argument("--episodes", nargs="+", action="extend", metavar="FILE", help="another way to name them")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder of the new model")
    parser.add_argument("--per-family", metavar="N", help="the first N episodes of each family (default: all)")
    add_preset_option(parser)
    parser.add_argument("--seed", metavar="N", help="fixes the order of the episodes, and a tiny model's first weights")
    add_settings_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    require_train_extra()
    from delta_world.training.sft.command import sft

    arguments.episodes = [*arguments.files, *(arguments.episodes or ())] or None
    settings = settings_from(arguments, flags_from(arguments, _FLAGS))
    per_family = settings.warm_start.per_family if "per_family" in settings.warm_start.model_fields_set else None
    work = sft(settings, expand_home(arguments.out), Progress(as_json=arguments.json), per_family)
    return run_until_stopped(work, "The same command resumes.")
