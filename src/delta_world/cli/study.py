"""Train several arms over several seeds from one S0, evaluate them and compare them. The same command resumes."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_model_options, add_settings_options, settings_from, start_flag
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the study's folder, with one for each run"
    )
    parser.add_argument(
        "--arm", action="append", dest="arms", help="may be repeated (default: grpo, echo-0.005, echo-0.02 and grpo-kl)"
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each arm (default: 3)")
    parser.add_argument("--steps", metavar="N", help="training steps of each run")
    add_model_options(parser)
    add_settings_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.training.study import ARMS, study

    steps = [] if arguments.steps is None else [f"train.steps={arguments.steps}"]
    settings = settings_from(arguments, [*start_flag(arguments), *steps])
    work = study(
        settings, expand_home(arguments.out), Progress(as_json=arguments.json), arguments.arms or ARMS, arguments.seeds
    )
    return run_until_stopped(work, settings.guard.resume_hint)
