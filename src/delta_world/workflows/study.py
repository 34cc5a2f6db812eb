"""A study: several arms, each over several seeds, from one SFT checkpoint and one workspace."""

from collections.abc import Sequence
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import check_empty_or_ours, locked, with_changes
from delta_world.core.settings import Settings
from delta_world.environment import open_environment
from delta_world.evaluation.evaluate import evaluate
from delta_world.report.comparison import compare_and_report
from delta_world.training.checks import check_model, check_overlap, check_settings
from delta_world.workflows.train import train

ARMS = ("grpo", "echo-0.005", "echo-0.02", "grpo-kl")
SPLITS = ("dev", "test-ood-hard")

_MARK = "study.json"
_START = "start"


async def study(settings: Settings, out: Path, progress: Progress, arms: Sequence[str], seeds: int) -> None:
    """Start or resume the study in `out`. Its seeds count up from `settings.seed`, which SFT also uses."""
    runs = _plan(settings, out, arms, seeds)
    check_model(settings)
    check_overlap(settings)
    check_empty_or_ours(out, _MARK, "study")
    workspace = settings.workspace
    if "profile" not in workspace.model_fields_set:
        workspace = workspace.model_copy(update={"profile": "long"})
    with locked(out):
        async with open_environment(workspace) as environment:
            write_record(out / _MARK, {"runs": list(runs)})
            for number, (name, run) in enumerate(runs.items(), 1):
                progress.line(f"\nRun {number} of {len(runs)}: {name}")
                await train(run, out / name, progress, environment=environment)
                for split in SPLITS:
                    await evaluate(out / name, split, run, progress, environment=environment)
        for split in SPLITS:
            progress.line("")
            compare_and_report([out / name for name in runs], split, progress, out=out)


def _plan(settings: Settings, out: Path, arms: Sequence[str], seeds: int) -> dict[str, Settings]:
    """Each run's settings by the name of its folder. A seed's arms are adjacent, since they can share their prompts."""
    if not arms or seeds < 1:
        raise UserError("A study needs at least one arm and one seed.")
    if not settings.train.steps or not settings.train.save:
        raise UserError("A study compares trained models, so it needs train.steps above 0 and train.save=true.")
    runs = {_START: with_changes(settings, train={"steps": 0})}
    shared = settings.train.model_copy(update={"start": (out / _START).resolve()})
    for seed in range(settings.seed, settings.seed + seeds):
        for arm in arms:
            runs[f"{arm}-seed-{seed}"] = settings.model_copy(update={"arm": arm, "seed": seed, "train": shared})
    for run in runs.values():
        check_settings(run)
    return runs
