"""Write a run's report again, or one report of several runs laid over each other."""

import argparse
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run folder, finished or not")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the page to write (default: report.html, in the run's folder, or for several runs in the current one)",
    )
    parser.add_argument("--json", action="store_true", help="print the page's path as a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from delta_world.report import write_joint_report

    folders = [RunFolder(expand_home(path)) for path in arguments.runs]
    out = expand_home(arguments.out or (Path() if folders[1:] else folders[0].report))
    if out.is_dir():
        out = RunFolder(out).report
    check_page(out)
    write_joint_report(folders, out)
    Progress(as_json=arguments.json).record({"report": str(out)}, f"Wrote {out}")


def check_page(out: Path) -> None:
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} exists and is not an HTML file, so it is left alone. Name another with --out FILE.")
