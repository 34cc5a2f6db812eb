"""Evaluate a run, a checkpoint or an API model on a split. The same command resumes."""

import argparse

from delta_world.cli.model_settings import model_settings_from
from delta_world.cli.options import add_run_options
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.environment import CATALOG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="a run, a checkpoint, a model folder, hf:MODEL, anthropic:MODEL or openai:MODEL",
    )
    parser.add_argument("--split", default="dev", help=f"{', '.join(CATALOG.SPLITS)} (default: dev)")
    families = ", ".join(map(CATALOG.family_label, CATALOG.FAMILIES))
    parser.add_argument("--family", action="append", help=f"a letter: {families}; may be repeated (default: the run's)")
    parser.add_argument("--per-family", type=int, metavar="N", help="instances of each family (eval.per_family)")
    parser.add_argument("--samples", type=int, metavar="N", help="episodes of each instance (eval.samples)")
    parser.add_argument("--step", type=int, metavar="N", help="a run's step; 0 is before RL (default: the latest)")
    parser.add_argument(
        "--out", type=expand_home, metavar="DIR", help="where results go (default: the target's folder)"
    )
    add_run_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object for each family")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.evaluation.evaluate import evaluate
    from delta_world.evaluation.stored import locate
    from delta_world.evaluation.text import describe_passes, describe_world_model, family_lines
    from delta_world.report import write_report

    sizes = {"per_family": arguments.per_family, "samples": arguments.samples}
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise UserError(f"--{name.replace('_', '-')} must be at least 1, not {size}.")
    flags = [f"eval.{name}={size}" for name, size in sizes.items() if size is not None]
    folder, _ = locate(expand_home(arguments.target))
    settings = model_settings_from(arguments, arguments.target, flags)
    progress = Progress(as_json=arguments.json)

    async def work() -> None:
        result = await evaluate(
            arguments.target,
            arguments.split,
            settings,
            progress,
            step=arguments.step,
            families=arguments.family,
            out=arguments.out,
            on_played=lambda played: progress.line(describe_passes(played)),
        )
        progress.line(describe_world_model(result))
        for line in family_lines(result) if arguments.json else ():
            progress.record(line, "")
        # A run that is still training renews its own report.
        if arguments.out is None and folder.summary.exists() and folder.report.exists():
            try:
                write_report(folder)
            except (UserError, OSError) as error:
                progress.line(f"warning: the run's report could not be renewed: {error}")

    return run_until_stopped(work(), "The same command resumes the evaluation.")
