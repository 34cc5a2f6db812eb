"""A whole run: S0, the loop and the results. Whatever an earlier process finished is not done again."""

import shutil
from contextlib import AsyncExitStack, closing
from pathlib import Path

from delta_world.analysis.report import write_report
from delta_world.core.engine import Engine
from delta_world.core.errors import InfrastructureError, Refusal
from delta_world.core.files import atomic_folder
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import claim, describe_changes, is_finished, rewind
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import open_engine, require_train_extra
from delta_world.training import lines
from delta_world.training.checks import check_settings, find_start_model


async def train(settings: Settings, out: Path, progress: Progress) -> Record:
    """Start or resume the run in `out`, and give its summary."""
    check_settings(settings)
    with claim(out, settings) as folder:
        if not is_finished(folder, settings):
            require_train_extra()
            try:
                await _work(settings, folder, progress)
            except InfrastructureError as error:
                raise InfrastructureError(f"{str(error).rstrip('.')}. The same command resumes the run.") from error
            _finish(settings, folder)
        summary = read_record(folder.summary)
    progress.record({"event": "summary", **summary}, lines.summary(summary, folder))
    return summary


async def _work(settings: Settings, folder: RunFolder, progress: Progress) -> None:
    # Imported late, so that a dry run or a finished run needs neither Spark nor the `train` extra.
    from delta_world.service.client import connect
    from delta_world.training.loop import Loop

    async with AsyncExitStack() as stack:

        def load(model: Path) -> Engine:
            return stack.enter_context(closing(open_engine(model, settings)))

        # A bad model or device and a missing Java are all refused before anything is written.
        ready = _ready_start_model(settings, folder)
        engine = load(ready) if ready else None
        environment = await stack.enter_async_context(connect(settings.workspace))
        _begin(settings, folder, progress)
        if engine is None:
            from delta_world.training.warm_start import make_start_model  # Imports torch.

            progress.line(f"Making S0 from the model {settings.model.name}")
            await make_start_model(settings, environment, folder.warm_start, folder.start, progress)
            engine = load(folder.start)
        elif not folder.start.exists():
            progress.line(f"Taking S0 from {ready}")
            with atomic_folder(folder.start) as start:
                engine.export(start)
        await Loop(settings, folder, engine, environment, progress).run()


def _ready_start_model(settings: Settings, folder: RunFolder) -> Path | None:
    """S0's folder, unless it has still to be made."""
    if folder.start.exists():
        return folder.start
    if folder.by_step("evals"):
        raise Refusal(f"{folder.start} is missing, and the run cannot go on without its S0.")
    return find_start_model(settings.train.start) if settings.train.start else None


def _begin(settings: Settings, folder: RunFolder, progress: Progress) -> None:
    resumes = folder.settings.exists()
    changes = rewind(folder, settings)
    progress.line(lines.recipe(settings))
    if resumes:
        changed = f"; changed: {describe_changes(changes)}" if changes else ""
        progress.line(f"Resuming {folder.path} after step {folder.last_checkpoint()}{changed}")


def _finish(settings: Settings, folder: RunFolder) -> None:
    """The summary is written last, because it marks the run as finished."""
    steps = settings.train.steps
    with atomic_folder(folder.model) as model:
        shutil.copytree(folder.checkpoint_model(steps), model, dirs_exist_ok=True)
    write_report(folder)
    summary = {"arm": settings.arm, "seed": settings.seed, "steps": steps}
    for name, step in {"start": 0, "final": steps}.items():
        evaluation = read_record(folder.evaluation(step))
        summary[f"{name}_pass_at_1"] = evaluation["pass_at_1"]
        summary[f"{name}_by_family"] = {family: f["pass_at_1"] for family, f in evaluation["families"].items()}
    summary["environment_errors"] = sum(
        record["environment_errors"] for record in folder.read_metrics() + folder.read_evaluations()
    )
    write_record(folder.summary, summary)
