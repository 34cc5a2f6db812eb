"""Weights & Biases: every metric, the findings, and each step's worst rollouts. One run folder is one W&B run."""

import os
import secrets
from itertools import chain
from ssl import SSLError
from time import monotonic
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups, Message, Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.catalog import METRICS, Source, points
from delta_world.monitoring.divergence import largest_gap, mult_prob_error, rollout_differences
from delta_world.monitoring.exporters.base import CLOSE_S, Exporter, past, run_name
from delta_world.monitoring.findings import Finding, read_findings
from delta_world.monitoring.usage import RunState
from delta_world.rollout.messages import calls_of

_LIVE_EVERY_S = 10
_CONNECT_S = 30
_WORST_ROWS = 8
_MESSAGE_CHARACTERS = 2000


class WandbExporter(Exporter):
    """It writes nothing until the run has a result, so a run that is refused before then leaves nothing behind."""

    def __init__(self, settings: Settings, folder: RunFolder, progress: Progress) -> None:
        self._home = folder.path.resolve() / "wandb"
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # Silence also keeps the client from asking for a key. Tables wait in the data folder until they are uploaded.
        os.environ.update(WANDB_SILENT="true", WANDB_DATA_DIR=str(self._home))
        import wandb

        self._wandb: Any = wandb
        self._run: Any = None
        self._settings, self._folder, self._progress = settings, folder, progress
        self._state = RunState.STARTING
        self._live_due = 0.0
        self._findings = read_findings(folder)
        self._position_file = self._home / "place.json"
        self._position: Record = {"id": secrets.token_hex(6), "rows": 0, "step": 0, "evaluation": -1}
        """The W&B run, how many rows it has, and the last step and evaluation in them."""
        if self._position_file.exists():
            self._position = read_record(self._position_file)
        self._missed = [(source, record) for source, record in past(folder) if record["step"] > self._position[source]]

    def step(self, metrics: Record, groups: Groups) -> None:
        self._start()
        worst = _worst_rollouts(metrics["step"], groups)
        self._log("step", metrics, **({"worst_rollouts": self._table(worst)} if worst else {}))

    def evaluation(self, metrics: Record) -> None:
        self._start()
        self._log("evaluation", metrics)

    def finding(self, finding: Finding) -> None:
        self._findings.append(finding)
        if self._run:
            self._log_findings()
        elif finding.level == "stop":
            self._start()

    def live(self, metrics: Record) -> None:
        if self._run and monotonic() >= self._live_due:
            self._live_due = monotonic() + _LIVE_EVERY_S
            self._log("live", metrics)

    def state(self, state: RunState) -> None:
        self._state = state

    def close(self) -> None:
        if self._run:
            self._run.summary["state"] = self._state.value
            self._run.finish(exit_code=int(self._state is not RunState.FINISHED))
        self._wandb.teardown()

    def _start(self) -> None:
        if self._run:
            return
        self._run = (self._settings.sinks.wandb == "online" and self._go_online()) or self._init(mode="offline")
        self._progress.line(
            f"W&B logs offline. To upload: wandb sync {self._home}" if self._run.offline else f"W&B: {self._run.url}"
        )
        # A resumed run repeats steps, and W&B's own row number cannot go back. So charts use ours.
        self._run.define_metric("*", step_metric="step", step_sync=False)
        for metric in METRICS.values():
            if metric.source == "live":
                self._run.define_metric(metric.name, step_metric="_runtime", step_sync=False)
        for source, metrics in self._missed:
            self._log(source, metrics)
        self._log_findings()

    def _go_online(self) -> Any:
        """The run, or `None` if it must be offline. The client's own settings, such as WANDB_MODE, have their say."""
        client = self._wandb.setup().settings
        try:
            if client.mode == "online":
                _check_reachable(client.base_url)
            return self._init(init_timeout=_CONNECT_S, finish_timeout=CLOSE_S - 10)
        except (self._wandb.Error, OSError) as error:
            self._progress.line(f"warning: W&B cannot go online: {str(error).splitlines()[0]}")
            self._wandb.teardown()  # Or the client keeps hold of the run's id.
            return None

    def _init(self, **options: Any) -> Any:
        settings = self._settings
        return self._wandb.init(
            id=self._position["id"],
            resume="allow",
            dir=self._home.parent,
            entity=settings.sinks.wandb_entity,
            project=settings.sinks.wandb_project,
            name=run_name(settings, self._folder),
            group=settings.arm,
            config=settings.model_dump(mode="json"),
            allow_val_change=True,
            settings=self._wandb.Settings(console="off", disable_git=True, **options),
        )

    def _log(self, source: Source, metrics: Record, **more: Any) -> None:
        row = {"/".join([p.metric.name, *p.labels.values()]): p.value for p in points(metrics, source)}
        if source != "live":
            row["step"] = self._position[source] = metrics["step"]
        self._log_row(row | more)

    def _log_findings(self) -> None:
        if not self._findings:
            return
        rows = [{"step": f.step, "rule": f.rule, "level": f.level, "message": f.message} for f in self._findings]
        self._log_row({"findings": self._table(rows)})

    def _log_row(self, row: Record) -> None:
        """The rows are numbered here, because an offline client cannot know where the last attempt's ended."""
        self._position["rows"] += 1
        write_record(self._position_file, self._position)
        self._run.log(row, step=self._position["rows"] - 1, commit=True)

    def _table(self, rows: list[Record]) -> Any:
        return self._wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])


def _check_reachable(url: str) -> None:
    """Raise `OSError` if no server answers. wandb 0.28 never gives up on one, and cannot then be made to."""
    try:
        urlopen(url, timeout=_CONNECT_S).close()
    except URLError as error:
        # Whether to trust its certificate is for the client to say.
        answered = error.code < 500 if isinstance(error, HTTPError) else isinstance(error.reason, SSLError)
        if not answered:
            raise OSError(f"{url} does not answer ({error.reason}).") from error


def _worst_rollouts(step: int, groups: Groups) -> list[Record]:
    """The corrupted ones, then the failures, each by their largest gap between sampler and trainer."""
    scored = [
        (line, rollout, rollout_differences(rollout))
        for line, rollout in enumerate(chain.from_iterable(groups), 1)
        if rollout.reward is not None
    ]
    scored.sort(key=lambda entry: (entry[1].reward if entry[1].kept else -1, -largest_gap(entry[2])))
    return [
        {
            "step": step,
            "line": line,
            "task": rollout.task,
            "kind": rollout.kind,
            "corrupted": rollout.corrupted,
            "largest_gap": largest_gap(d),
            "probability_ratio": mult_prob_error(d) if d.size else None,
            "reward": rollout.reward,
            "ending": rollout.ending.value,
            "reason": rollout.reason,
            "transcript": _transcript(rollout),
        }
        for line, rollout, d in scored[:_WORST_ROWS]
    ]


def _transcript(rollout: Rollout) -> str:
    text = "\n\n".join(_shown(message) for message in rollout.messages if message["role"] != "system")
    return text.encode(errors="replace").decode()


def _shown(message: Message) -> str:
    text = "\n".join([message["content"], *(f"{call.tool} {call.arguments}" for call in calls_of(message))]).strip()
    return f"[{message['role']}] {text[:_MESSAGE_CHARACTERS]}{'…' if text[_MESSAGE_CHARACTERS:] else ''}"
