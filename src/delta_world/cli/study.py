"""Train several arms over several seeds from one SFT checkpoint, and compare them. The same command resumes."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_model_options, add_settings_options, flags_from, settings_from
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.engines import require_train_extra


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
    from delta_world.workflows.study import ARMS, study

    settings = settings_from(arguments, flags_from(arguments, {"start": "train.start", "steps": "train.steps"}))
    require_train_extra()  # The study's first run would refuse too, but only once Spark has started.
    work = study(
        settings, expand_home(arguments.out), Progress(as_json=arguments.json), arguments.arms or ARMS, arguments.seeds
    )
    return run_until_stopped(work, settings.guard.resume_hint)
