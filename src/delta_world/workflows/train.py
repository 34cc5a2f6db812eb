"""A whole run: SFT, the loop and the results. Whatever an earlier process finished is not done again."""

import shutil
from contextlib import closing
from pathlib import Path
from time import monotonic

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.files import atomic_folder
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import claim, describe_changes, is_finished, rewind
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import gpus_held, require_train_extra
from delta_world.engines.shared import SharedEngine
from delta_world.environment import check_environment, open_environment
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.usage import RunState, Usage
from delta_world.preflight.doctor import check_machine, rehearse
from delta_world.training import lines
from delta_world.training.checks import check_model, check_overlap, check_settings, find_start_model
from delta_world.training.loop import Loop
from delta_world.training.monitor import Monitor
from delta_world.training.sft.dataset import check_source


async def train(settings: Settings, out: Path, progress: Progress, *, environment: Environment | None = None) -> Record:
    """Start or resume the run in `out`, and give its summary. Raises `GuardStop` if the guard ends it.

    Episodes are played in `environment`, or else in the workspace that the settings name.
    """
    check_settings(settings)
    check_model(settings)
    check_overlap(settings)
    with claim(out, settings) as folder:
        if not is_finished(folder, settings):
            try:
                await _work(settings, folder, progress, environment)
            except InfrastructureError as error:
                raise InfrastructureError(f"{str(error).rstrip('.')}. {settings.guard.resume_hint}") from error
        summary = read_record(folder.summary)
    progress.record({"event": "summary", **summary}, lines.summary(summary, folder))
    return summary


async def _work(settings: Settings, folder: RunFolder, progress: Progress, given: Environment | None) -> None:
    since = monotonic()
    require_train_extra()
    ready = _ready_start_model(settings, folder)
    if ready is None:
        check_source(settings, folder.warm_start)
    if given is None:
        check_environment(settings.workspace)
    gpus = gpus_held(settings) if settings.cost.gpus is None else settings.cost.gpus
    progress.line(lines.recipe(settings, gpus))
    # A machine that will not do is refused before anything is written.
    check_machine(settings, folder.path, progress)
    # The exporters close last, so that no GPU or service is held while they wait for a last scrape.
    with open_exporters(settings, folder, progress) as exporter:
        async with open_environment(settings.workspace, given) as environment:
            _begin(settings, folder, progress)
            usage = Usage(folder, gpus, settings.cost.gpu_hour_price, since)
            monitor = Monitor(settings, folder, progress, exporter, usage)
            async with monitor.watching():
                with closing(SharedEngine(settings)) as engines:
                    await rehearse(settings, environment, folder.path, progress, engines)
                    start = ready or await _make_start_model(settings, folder, environment, progress, monitor, engines)
                    engine = engines.open(start)
                    if settings.train.save and not folder.start.exists():
                        progress.line(f"Taking the SFT checkpoint from {start}")
                        with atomic_folder(folder.start) as copy:
                            engine.trainer.export(copy)
                    await Loop(settings, folder, engine, environment, progress, monitor).run(start)
                _store_results(settings, folder)


def _ready_start_model(settings: Settings, folder: RunFolder) -> Path | None:
    """The SFT checkpoint's folder, unless it has still to be made."""
    if folder.start.exists():
        return folder.start
    if settings.train.save and (folder.by_step("evals") or folder.by_step("checkpoints")):
        raise UserError(f"{folder.start} is missing, and the run cannot go on without its SFT checkpoint.")
    return find_start_model(settings.train.start) if settings.train.start else None


async def _make_start_model(
    settings: Settings,
    folder: RunFolder,
    environment: Environment,
    progress: Progress,
    monitor: Monitor,
    engines: SharedEngine,
) -> Path:
    from delta_world.training.sft.warm_start import make_start_model  # Imports torch.

    monitor.enter(RunState.WARM_START)
    progress.line(f"Making the SFT checkpoint from the model {settings.model.name}")
    await make_start_model(settings, environment, folder.warm_start, folder.start, progress, engines=engines)
    return folder.start


def _begin(settings: Settings, folder: RunFolder, progress: Progress) -> None:
    resumes = folder.settings.exists()
    changes = rewind(folder, settings)
    if resumes:
        changed = f"; changed: {describe_changes(changes)}" if changes else ""
        progress.line(f"Resuming {folder.path} after step {folder.last_checkpoint()}{changed}")


def _store_results(settings: Settings, folder: RunFolder) -> None:
    """The summary is written last, because it marks the run as finished."""
    steps = settings.train.steps
    if settings.train.save:
        with atomic_folder(folder.model) as model:
            shutil.copytree(folder.checkpoint_model(steps), model, dirs_exist_ok=True)
    summary = {"arm": settings.arm, "seed": settings.seed, "steps": steps}
    for name, step in {"start": 0, "final": steps}.items():
        evaluation = read_record(folder.evaluation(step)) if settings.eval.enabled else {"families": {}}
        summary[f"{name}_pass_at_1"] = evaluation.get("pass_at_1")
        summary[f"{name}_by_family"] = {family: f["pass_at_1"] for family, f in evaluation["families"].items()}
    records = folder.read_metrics() + folder.read_evaluations()
    for count in ("environment_errors", "episodes_without_run_python"):
        summary[count] = sum(record.get(count, 0) for record in records)
    write_record(folder.summary, summary)
