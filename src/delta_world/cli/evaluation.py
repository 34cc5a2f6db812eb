"""The commands that judge a model or a run."""

import asyncio
import shlex
from argparse import Namespace
from pathlib import Path

from delta_world.cli.model_settings import model_settings_from
from delta_world.cli.options import (
    JSON,
    RUN_SETTINGS,
    SETTINGS,
    SPLIT,
    WORKSPACE,
    command,
    family_option,
    flags_from,
    json_option,
    option,
    out_option,
    paths_option,
    taskset_option,
    workspace_from,
)
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.environment import CATALOG

_USUAL_SIZES = "10,25,100"
_TASKSET = taskset_option("a run's own, or else the preset's")
_PILOT_FLAGS = {
    "per_family": "eval.per_family",
    "samples": "eval.samples",
    "few_shot": "pilot.few_shot",
    "warm_starts": "pilot.warm_starts",
    "episodes": "warm_start.episodes",
}


@command(
    option(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a model folder, a Hugging Face name, or a run for its SFT checkpoint (default: the one train would make)",
    ),
    out_option("DIR", "the pilot's folder (default: one in runs/)"),
    _TASKSET,
    option("--per-family", metavar="N", help="dev instances of each family (eval.per_family)"),
    option("--samples", metavar="N", help="episodes of each instance (eval.samples)"),
    option("--few-shot", action="store_true", default=None, help="also try demonstrations in the prompt"),
    option(
        "--warm-starts",
        nargs="?",
        const=_USUAL_SIZES,
        metavar="N,N",
        help=f"also try warm starts on these numbers of episodes a family (default: {_USUAL_SIZES})",
    ),
    option("--episodes", nargs="+", metavar="FILE", help="episode files to use in place of the teacher"),
    *RUN_SETTINGS,
    JSON,
)
def pilot_command(arguments: Namespace, progress: Progress) -> int:
    """Say whether a model is ready for RL, and compare few-shot prompting and warm starts. The same command resumes."""
    from delta_world.workflows.pilot import RESUME_HINT, full_name, pilot

    settings = model_settings_from(
        arguments, arguments.model and full_name(arguments.model), flags_from(arguments, _PILOT_FLAGS), arguments.out
    )
    work = pilot(arguments.model, settings, arguments.out, progress)
    return run_until_stopped(work, RESUME_HINT)


@command(
    option(
        "target",
        metavar="TARGET",
        help="a run, a checkpoint, a model folder, hf:MODEL, anthropic:MODEL or openai:MODEL",
    ),
    SPLIT,
    _TASKSET,
    family_option("the run's, or all of the task sets'"),
    option("--task", metavar="ID", help="only this task, such as dev/A/0; shows a transcript"),
    option("--per-family", type=int, metavar="N", help="instances of each family (eval.per_family)"),
    option("--samples", type=int, metavar="N", help="episodes of each instance (eval.samples)"),
    option("--step", type=int, metavar="N", help="a run's step; 0 is before RL (default: the latest)"),
    out_option("DIR", "where results go (default: the target's folder)"),
    *RUN_SETTINGS,
    json_option("print one JSON object for each family"),
)
def eval_command(arguments: Namespace, progress: Progress) -> int:
    """Evaluate a run, a checkpoint or an API model on a split. The same command resumes."""
    from delta_world.evaluation import text
    from delta_world.evaluation.evaluate import evaluate
    from delta_world.evaluation.stored import locate, read_groups
    from delta_world.report import write_report
    from delta_world.training.checks import check_model

    sizes = {"per_family": arguments.per_family, "samples": arguments.samples}
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise UserError(f"--{name.replace('_', '-')} must be at least 1, not {size}.")
    flags = [f"eval.{name}={size}" for name, size in sizes.items() if size is not None]
    folder, _ = locate(expand_home(arguments.target))
    settings = model_settings_from(arguments, arguments.target, flags)
    task = arguments.task
    check_model(settings, folder.path, (arguments.family or ()) if task is None else [_family_of(arguments, settings)])

    async def work() -> None:
        result = await evaluate(
            arguments.target,
            arguments.split,
            settings,
            progress,
            step=arguments.step,
            families=arguments.family,
            task=task,
            out=arguments.out,
            on_played=None if task else lambda played: progress.line(text.describe_passes(played)),
        )
        if task:
            progress.line(text.describe_episodes(read_groups(text.rollouts_of(result))[0][: settings.eval.samples]))
            progress.line(f"{text.describe_passes(result)}\nEvery transcript is in {text.rollouts_of(result)}")
        else:
            progress.line(text.describe_world_model(result))
            progress.line(f"To read the transcripts: {_report_command(result)}")
        for line in text.family_lines(result) if arguments.json else ():
            progress.record(line, "")
        # A run that is still training renews its own report.
        if arguments.out is None and folder.summary.exists() and folder.report.exists():
            try:
                write_report(folder)
            except (UserError, OSError) as error:
                progress.line(f"warning: the run's report could not be renewed: {error}")

    return run_until_stopped(work(), "The same command resumes the evaluation.")


def _family_of(arguments: Namespace, settings: Settings) -> str:
    """That of `eval --task`."""
    CATALOG.families_of(settings.tasksets)  # Loads the user's own.
    CATALOG.kind_of(arguments.task)
    split, family, _ = arguments.task.split("/")
    if arguments.family or arguments.per_family or arguments.split not in ("dev", split):
        raise UserError("--task names the split, the family and the instance, so it goes without their options.")
    return str(family)


def _report_command(result: Record) -> str:
    """A step of a run is named by the folder of its model or checkpoint."""
    home = RunFolder(Path(result["path"]).parents[2])
    place = home.weights(result["step"]) if home.settings.exists() else home.path
    return shlex.join(["delta-world", "report", str(place), "--split", result["split"]])


@command(
    paths_option("runs", "RUN", "a run, or a folder of runs such as a study"),
    SPLIT,
    option("--baseline", metavar="ARM", help="the arm to hold the others against, or one of its runs (default: grpo)"),
    out_option(
        "FILE", "the page to write (default: compare-SPLIT.html, in the folder of runs, or else the current one)"
    ),
    JSON,
)
def compare_command(arguments: Namespace, progress: Progress) -> None:
    """Set arms side by side over seeds: paired differences with intervals, and a report with their curves."""
    from delta_world.report.comparison import compare_and_report

    if arguments.out and not arguments.out.is_dir():
        _check_page(arguments.out)
    compare_and_report(arguments.runs, arguments.split, progress, baseline=arguments.baseline, out=arguments.out)


@command(
    paths_option("runs", "RUN", "a run, a folder that `eval` wrote to, or a folder of those"),
    SPLIT,
    taskset_option("the built-in ones"),
    json_option("print one JSON object a kind, and then a summary"),
    WORKSPACE,
    *SETTINGS,
)
def audit_command(arguments: Namespace, progress: Progress) -> int:
    """Find the tasks that no model solved, and the step that was left out. Exits with 1 if the solver fails any."""
    from delta_world.evaluation.audit import audit
    from delta_world.evaluation.audit.lines import describe

    records = asyncio.run(audit(arguments.runs, arguments.split, workspace_from(arguments), progress))
    for record in records:
        progress.record(record, describe(record))
    return int(any(record["event"] in ("broken", "unproved") for record in records))


@command(
    paths_option(
        "runs",
        "FOLDER",
        "a run, finished or not; or a folder that `eval` wrote to, a folder of those, or a run's model",
    ),
    option("--split", help="show the evaluations on this split, even of runs (default: the first that all have)"),
    out_option("FILE", "the page to write (default: report.html, in the folder, or for several in the current one)"),
    json_option("print the page's path as a JSON object"),
)
def report_command(arguments: Namespace, progress: Progress) -> None:
    """Write a page of runs laid over each other, or of evaluated models side by side, with their transcripts."""
    from delta_world.report import write_joint_report
    from delta_world.report.evaluations import default_page, holds_evaluations, write_evaluations_report

    paths, split = arguments.runs, arguments.split
    of_models = split is not None or any(map(holds_evaluations, paths))
    out = arguments.out or (
        Path() if paths[1:] else default_page(paths[0]) if of_models else RunFolder(paths[0]).report
    )
    if out.is_dir():
        out = RunFolder(out).report
    _check_page(out)
    if of_models:
        write_evaluations_report(paths, split, out)
    else:
        write_joint_report([RunFolder(path) for path in paths], out)
    progress.record({"report": str(out)}, f"Wrote {out}")


def _check_page(out: Path) -> None:
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} exists and is not an HTML file, so it is left alone. Name another with --out FILE.")
