"""Say whether a model is ready for RL, and compare few-shot prompting and warm starts. The same command resumes."""

import argparse

from delta_world.cli.model_settings import model_settings_from
from delta_world.cli.options import add_run_options, flags_from
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress

_USUAL_SIZES = "10,25,100"
_FLAGS = {
    "per_family": "eval.per_family",
    "samples": "eval.samples",
    "few_shot": "pilot.few_shot",
    "warm_starts": "pilot.warm_starts",
    "episodes": "warm_start.episodes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a model folder, a Hugging Face name, or a run for its SFT checkpoint (default: the one train would make)",
    )
    parser.add_argument("--out", type=expand_home, metavar="DIR", help="the pilot's folder (default: one in runs/)")
    parser.add_argument("--per-family", metavar="N", help="dev instances of each family (eval.per_family)")
    parser.add_argument("--samples", metavar="N", help="episodes of each instance (eval.samples)")
    parser.add_argument("--few-shot", action="store_true", default=None, help="also try demonstrations in the prompt")
    parser.add_argument(
        "--warm-starts",
        nargs="?",
        const=_USUAL_SIZES,
        metavar="N,N",
        help=f"also try warm starts on these numbers of episodes a family (default: {_USUAL_SIZES})",
    )
    parser.add_argument("--episodes", nargs="+", metavar="FILE", help="episode files to use in place of the teacher")
    add_run_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.workflows.pilot import RESUME_HINT, full_name, pilot

    settings = model_settings_from(
        arguments, arguments.model and full_name(arguments.model), flags_from(arguments, _FLAGS)
    )
    work = pilot(arguments.model, settings, arguments.out, Progress(as_json=arguments.json))
    return run_until_stopped(work, RESUME_HINT)
