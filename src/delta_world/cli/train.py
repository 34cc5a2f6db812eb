"""Warm-start a model, train it on Delta tasks and evaluate it. The same command resumes."""

import argparse
from pathlib import Path

import yaml

from delta_world.cli.options import add_preset_option, add_settings_options, flags_from, settings_from
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress

_FLAGS = {"arm": "arm", "seed": "seed", "steps": "train.steps", "start": "train.start"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arm", help="grpo (the default), grpo-kl, or echo-λ such as echo-0.02")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder")
    add_preset_option(parser)
    parser.add_argument("--steps", metavar="N", help="training steps in all")
    parser.add_argument("--seed", metavar="N", help="arms with one seed see the same prompts")
    parser.add_argument("--start", metavar="DIR", help="S0: a model folder, or another run's folder")
    add_settings_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print the resolved settings")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.engines.nemo.config import nemo_config
    from delta_world.training.checks import check_settings
    from delta_world.workflows.train import train

    settings = settings_from(arguments, flags_from(arguments, _FLAGS))
    progress = Progress(as_json=arguments.json)
    if arguments.dry_run:
        check_settings(settings)
        resolved = settings.model_dump(mode="json")
        if settings.engine.name == "nemo":
            resolved["nemo"] |= nemo_config(settings)
        progress.record(resolved, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).rstrip())
        return 0
    if arguments.out is None:
        raise UserError("Name the run folder with --out DIR.")
    return run_until_stopped(train(settings, expand_home(arguments.out), progress), settings.guard.resume_hint)
