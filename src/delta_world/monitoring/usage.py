"""`usage.json`: a run's state, and the hours and money that it has used over all its resumptions."""

from datetime import UTC, datetime
from enum import StrEnum
from time import monotonic

from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.run_folder import RunFolder


class RunState(StrEnum):
    """What a run is doing. The last four are how it ended."""

    STARTING = "starting"
    WARM_START = "warm_start"
    TRAINING = "training"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    STOPPED = "stopped"
    """By the guard."""
    INTERRUPTED = "interrupted"
    """By SIGTERM or Ctrl-C."""
    FAILED = "failed"


class Usage:
    def __init__(self, folder: RunFolder, gpus: int, gpu_hour_price: float, since: float) -> None:
        """`since` is when this process began to hold the GPUs, by `time.monotonic`."""
        self.gpus = gpus
        self._path = folder.usage
        self._since = since
        self._rates = {"spent_s": 1, "spent_gpu_s": gpus, "spent_dollars": gpus * gpu_hour_price / 3600}
        self._earlier = read_record(self._path) if self._path.exists() else dict.fromkeys(self._rates, 0)

    def spent(self) -> Record:
        seconds = monotonic() - self._since
        return {key: self._earlier[key] + rate * seconds for key, rate in self._rates.items()}

    def save(self, state: RunState) -> None:
        """A run that was killed outright is left with the state and the time of its last save."""
        saved_at = datetime.now(UTC).isoformat(timespec="seconds")
        write_record(self._path, {**self.spent(), "state": state, "saved_at": saved_at})
