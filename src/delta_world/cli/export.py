"""Write one of a run's checkpoints as a Hugging Face model, with its tokenizer and chat template."""

import argparse
from pathlib import Path

from delta_world.cli.options import add_set_option
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder for the model")
    parser.add_argument("--step", type=int, metavar="N", help="0 is the SFT checkpoint (default: the last step)")
    add_set_option(parser, "change one of the run's own settings, such as engine.device=cpu; may be repeated")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from delta_world.training.export import export

    progress, out = Progress(as_json=arguments.json), expand_home(arguments.out)

    async def work() -> None:
        step = export(expand_home(arguments.run_folder), arguments.step, out, arguments.overrides)
        progress.record({"step": step, "model": str(out)}, f"The model of step {step} is in {out}")

    return run_until_stopped(work(), "The run is unchanged.")
