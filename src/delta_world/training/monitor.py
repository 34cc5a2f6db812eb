"""Where a run's results go: to its folder, the terminal, the exporters, the guard and the report."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from time import monotonic

from delta_world.core.errors import GuardStop
from delta_world.core.formats import Record, append_to_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.threads import stop_requested
from delta_world.evaluation.readiness import judge
from delta_world.monitoring.exporters.base import Exporter
from delta_world.monitoring.findings import Finding, append_finding
from delta_world.monitoring.guard import Guard
from delta_world.monitoring.history import History, pass_rates
from delta_world.monitoring.metrics import add_step
from delta_world.monitoring.usage import RunState, Usage
from delta_world.monitoring.watchdog import Watchdog
from delta_world.report import write_report
from delta_world.rollout.loop import Activity
from delta_world.training import lines

_SAVE_USAGE_EVERY_S = 10
_FROZEN_S = 30


class Monitor:
    """The folder must have been rewound to its last checkpoint."""

    def __init__(
        self, settings: Settings, folder: RunFolder, progress: Progress, exporter: Exporter, usage: Usage
    ) -> None:
        self.activity = Activity()
        self._settings = settings
        self._folder = folder
        self._progress = progress
        self._exporter = exporter
        self._usage = usage
        self.history = History(settings)
        self.history.read(folder)
        self._guard = Guard(self.history)
        self._state = RunState.STARTING
        self._looked = self._saved = monotonic()
        self._last_findings: list[Finding] = []
        self._raised: GuardStop | None = None

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Apply the rules on the clock while the block runs, and tell the exporters how it ended."""
        ending = RunState.FAILED
        self._exporter.state(self._state)
        self._usage.save(self._state)
        try:
            # The first evaluation is not played again when a run resumes, but its verdict holds as before.
            self.act_on(self._guard.on_clock(self._state, self._live()) + self._judge_start())
            async with Watchdog(self._look, lambda: self._publish(self._last_findings), self._give_up):
                yield
            ending = RunState.FINISHED
        except GuardStop:
            ending = RunState.STOPPED
            raise
        except (asyncio.CancelledError, KeyboardInterrupt):
            ending = RunState.INTERRUPTED
            raise
        finally:
            self._end(ending)

    def enter(self, state: RunState) -> None:
        self._progress.touch()
        if state is not self._state:
            self._state = state
            self._exporter.state(state)

    def step(self, metrics: Record, groups: Groups) -> tuple[Record, list[Finding]]:
        """Record a step. Gives its whole record, and the findings to `act_on` once it is saved."""
        record = add_step(self.history, {**metrics, **self._usage.spent(), "gpus": self._usage.gpus})
        append_to_log(self._folder.metrics, record)
        self._progress.record({"event": "step", **record}, lines.step(record, self._settings.train.steps))
        self._exporter.step(record, groups)
        return record, self._guard.after_step(groups)

    def check_evaluation(self, agreement: Record, groups: Groups) -> None:
        """Raise `GuardStop` if an evaluation that the trainer has scored is not to be believed."""
        if findings := self._guard.on_scored_evaluation(agreement, groups):
            self.act_on(findings)

    def evaluation(self, metrics: Record, groups: Groups) -> list[Finding]:
        """Take note of an evaluation that has been stored."""
        if not metrics["step"]:
            self.history.take_start(metrics, groups)
        self._progress.record({"event": "evaluation", **metrics}, lines.evaluation(metrics))
        self._exporter.evaluation(metrics)
        return self._judge_start() + self._guard.after_evaluation(metrics, groups)

    def _judge_start(self) -> list[Finding]:
        """Nothing once the run has taken a step, or before the SFT checkpoint is evaluated."""
        tallies = self.history.start_tallies
        if self.history.steps or not pass_rates(tallies):
            return []
        readiness = judge(tallies, self._settings)
        self._progress.line(lines.verdict(readiness))
        return self._guard.before_training(readiness)

    def act_on(self, findings: Sequence[Finding]) -> None:
        """Publish the findings, and raise `GuardStop` if any is a stop. Otherwise renew the report."""
        self._publish(findings)
        if stop := self._stop_for(findings):
            self._raised = stop
            raise stop
        self._refresh_report()

    def _publish(self, findings: Sequence[Finding]) -> None:
        for finding in findings:
            self._exporter.finding(finding)
            append_finding(self._folder, finding)
            record = {"event": "finding", **asdict(finding), "message": finding.message}
            self._progress.record(record, lines.finding(finding))

    def _stop_for(self, findings: Sequence[Finding]) -> GuardStop | None:
        stops = [finding for finding in findings if finding.level == "stop"]
        return GuardStop(lines.stop(stops, self._settings)) if stops else None

    def _refresh_report(self) -> None:
        if not self.history.steps and not self.history.start:
            return
        try:
            write_report(self._folder)
        except Exception as error:  # A report is never worth a run.
            self._progress.line(f"warning: the report could not be renewed: {error!r}")

    def _live(self) -> Record:
        return {**self.activity.now, "idle_s": self._progress.idle_s, **self._usage.spent()}

    def _look(self) -> GuardStop | None:
        if self._raised:  # An engine that hangs as it closes must not go on holding its GPUs.
            self._last_findings = []
            return self._raised
        if stop_requested.is_set() and self._state is not RunState.INTERRUPTED:
            # The process may be ended before a long update returns, and the report must still say why.
            self._state = RunState.INTERRUPTED
            self._end(self._state)
        now = monotonic()
        if now - self._looked > _FROZEN_S:
            self._progress.touch()  # The whole process was held, as by Ctrl-Z, and that is no stall.
        self._looked, live = now, self._live()
        self._exporter.live(live)
        self._last_findings = self._guard.on_clock(self._state, live)
        if stop := self._stop_for(self._last_findings):
            return stop
        with suppress(OSError):  # A full disk is the main thread's to report.
            self._publish(self._last_findings)
            if now - self._saved > _SAVE_USAGE_EVERY_S:
                self._saved = now
                self._usage.save(self._state)
        return None

    def _end(self, state: RunState) -> None:
        self._exporter.live(self._live())
        self._exporter.state(state)
        with suppress(OSError):
            self._usage.save(state)
        self._refresh_report()

    def _give_up(self) -> None:
        self._end(RunState.STOPPED)
        self._exporter.close()
