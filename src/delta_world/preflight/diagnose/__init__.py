"""Find the sampler setting that corrupts rollouts, by short real runs from one SFT checkpoint."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from delta_world.core.child_process import ChildProcess
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.files import write_text
from delta_world.core.formats import write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import with_changes
from delta_world.core.settings import Settings
from delta_world.core.settings.monitoring import KubernetesSettings
from delta_world.engines import require_train_extra
from delta_world.engines.nemo import require_nemo
from delta_world.engines.nemo.overrides import sampler_overrides
from delta_world.engines.vllm.options import check_sampler_settings, vllm_version
from delta_world.environment import share_environment
from delta_world.preflight.diagnose import table
from delta_world.preflight.diagnose.folder import DiagnosisFolder, claim_diagnosis
from delta_world.preflight.diagnose.verdict import STUDY_ROWS, Diagnosis, Result, Row, judge
from delta_world.rollout.loop import map_concurrently
from delta_world.rollout.solver_policy import demonstrate
from delta_world.training import schedule
from delta_world.training.checks import check_model, check_settings, find_start_model

Launch = Callable[[str, list[str], Path], Awaitable[int]]
"""Given a name, arguments and a log file: run `delta-world ARGUMENTS` to its end, and give its exit status.

Each run has a process of its own, so that a crash ends only one row.
It stops the command when it is cancelled, and raises `InfrastructureError` if the command could not be run.
"""

_POLL_S = 0.1


async def diagnose(
    settings: Settings,
    out: Path,
    progress: Progress,
    *,
    rows: Sequence[Row] = STUDY_ROWS,
    steps: int = 4,
    at_once: int = 1,
    launch: Launch | None = None,
) -> Diagnosis:
    """Bring each of `rows` up to `steps` steps, and judge them together with the rows that `out` holds already.

    This process opens no model. Without `launch`, a run is a subprocess, or a Job under `kubernetes.job_template`.
    """
    _check(settings)
    with claim_diagnosis(out.absolute()) as folder:
        wanted = [folder.result(number) for number in folder.begin(settings, rows)]
        if unfinished := [result for result in wanted if len(result.steps) < steps]:
            await _run_rows(settings, folder, progress, unfinished, steps, at_once, launch)
        diagnosis = judge(folder.results())
    progress.line(table.HEADER)
    for record in map(table.row_record, diagnosis.verdicts):
        progress.record({"event": "row", **record}, table.row_line(record))
    progress.record({"event": "diagnosis", **table.conclusion_record(diagnosis)}, table.conclusion(diagnosis))
    if not any(verdict.result.steps for verdict in diagnosis.verdicts):
        raise InfrastructureError("No row finished a step. The same command tries them again.")
    return diagnosis


def _check(settings: Settings) -> None:
    check_settings(settings)
    check_model(settings)
    check_sampler_settings(settings)
    if settings.engine.name == "local" and not settings.sampler.python:
        why = "a running server's cannot be changed" if settings.sampler.url else "this run would not use vLLM"
        raise UserError(
            f"diagnose varies vLLM's settings, and {why}."
            " Set sampler.python to a Python that has vLLM, or use the nemo engine, as --preset h200 does."
        )
    if settings.engine.name == "nemo" and (overrides := sampler_overrides(settings)):
        raise UserError(
            f"{', '.join(overrides)} would win over each row's own settings. Leave that out of a diagnosis."
        )
    if settings.train.start:
        find_start_model(settings.train.start)
    if settings.kubernetes.job_template is None:
        require_train_extra()
        if settings.sampler.python:
            vllm_version(settings.sampler.python)
        else:
            require_nemo()
    elif settings.workspace.url is None:
        raise UserError("Rows that run as Jobs need a pool that they can reach. Set workspace.url.")


async def _run_rows(
    settings: Settings,
    folder: DiagnosisFolder,
    progress: Progress,
    unfinished: list[Result],
    steps: int,
    at_once: int,
    launch: Launch | None,
) -> None:
    async with share_environment(settings.workspace) as (environment, url, variables):
        settings = with_changes(settings, workspace={"url": url})
        if launch is None and settings.kubernetes.job_template:
            launch = partial(_in_job, settings.kubernetes)
        runs = _Runs(folder, progress, launch or partial(in_subprocess, variables))
        settings = with_changes(
            settings,
            eval={"enabled": False},
            guard={"stops": False, "resume_hint": ""},
            doctor={"skip": (*settings.doctor.skip, "rehearsal")},
        )
        start = settings.train.start or await runs.make_start_model(settings)
        plans = [(result, _row_settings(settings, result, steps, start)) for result in unfinished]
        # Or the first row would pay for the tables and calls that the others find cached, and look slow.
        tasks = {task for _, plan in plans for n in range(plan.train.steps) for task in schedule.prompts(plan, n + 1)}
        progress.line(f"Preparing {len(tasks)} tasks, so that every row finds them ready")
        await map_concurrently(partial(demonstrate, environment), sorted(tasks), settings.warm_start.concurrency)
        await map_concurrently(lambda plan: runs.run_row(*plan), plans, at_once)


def _row_settings(settings: Settings, result: Result, steps: int, start: Path) -> Settings:
    """A row that has some steps already takes the rest from the SFT checkpoint again, on new prompts."""
    done = len(result.steps)
    return with_changes(
        settings.model_copy(update={"seed": (settings.seed + done) % 2**63}),
        train={"start": start, "steps": steps - done, "save": False, "task_sampling": "uniform", "overlap": False},
        # A row runs as it is named, even where that corrupts. A setting that kills the server must show as a crash.
        sampler={**result.row.sampler, "unsafe_graphs": True, "restarts": 0},
    )


@dataclass(frozen=True)
class _Runs:
    folder: DiagnosisFolder
    progress: Progress
    launch: Launch

    async def make_start_model(self, settings: Settings) -> Path:
        sft = self.folder.sft
        if not sft.summary.exists():
            self.progress.line(f"Making the SFT checkpoint from the model {settings.model.name}; see {sft.path}.log")
            plan = with_changes(settings, train={"steps": 0, "save": True}, sampler=STUDY_ROWS[-1].sampler)
            if failure := await self._train(sft.path.name, plan):
                raise InfrastructureError(f"The SFT checkpoint could not be made: {failure}")
        return sft.start

    async def run_row(self, before: Result, settings: Settings) -> None:
        number, name = before.number, self.folder.new_run(before.number)
        self.progress.line(f"row {number}: {settings.train.steps} steps with {table.describe(before.row)}")
        failure = await self._train(name, settings)
        after = self.folder.result(number)
        if len(after.steps) < len(before.steps) + settings.train.steps:
            failure = failure or f"its run left too few steps in {self.folder.path / name}"
            self.folder.record_failure(number, failure)
            self.progress.line(f"row {number}: crashed: {failure}")
        else:
            self.progress.line(f"row {number}: {after.corrupted} of {after.rollouts} rollouts corrupted")

    async def _train(self, name: str, settings: Settings) -> str | None:
        """Gives what went wrong, if anything did."""
        out = self.folder.path / name
        config, log = out.with_suffix(".json"), out.with_suffix(".log")
        if settings.sinks.run_name:
            settings = with_changes(settings, sinks={"run_name": f"{settings.sinks.run_name}-{name}"})
        write_record(config, settings.model_dump(mode="json"))
        try:
            status = await self.launch(name, ["train", "--config", str(config), "--out", str(out)], log)
        except InfrastructureError as error:
            return str(error)
        return f"{_last_error(log)} (exit status {status}; see {log})" if status else None


def _last_error(log: Path) -> str:
    lines = log.read_text("utf-8", errors="replace").strip().splitlines() if log.exists() else []
    ours = [line.removeprefix("delta-world: ") for line in lines if line.startswith("delta-world: ")]
    return (ours or lines or ["it printed nothing"])[-1].strip()[:500]


async def in_subprocess(environment: Mapping[str, str], _name: str, arguments: list[str], log: Path) -> int:
    process = ChildProcess([sys.executable, "-P", "-m", "delta_world", *arguments], log, {**os.environ, **environment})
    try:
        while (status := process.status) is None:
            await asyncio.sleep(_POLL_S)
        return status
    finally:
        process.stop()


async def _in_job(settings: KubernetesSettings, name: str, arguments: list[str], log: Path) -> int:
    from delta_world.cluster.jobs import run_job

    status, output = await run_job(settings, name, arguments)
    write_text(log, output)
    return status
