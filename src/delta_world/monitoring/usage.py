"""The hours and money that a run has used. They are stored apart from its steps, so a resumption takes none back."""

from datetime import UTC, datetime
from time import monotonic

from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.run_folder import RunFolder
from delta_world.monitoring.exporter import RunState


class Usage:
    def __init__(self, folder: RunFolder, gpus: int, gpu_hour_price: float, since: float) -> None:
        """`since` is when this process began to hold the GPUs, by `time.monotonic`."""
        self.gpus = gpus
        self._path = folder.usage
        self._since = since
        self._rates = {"spent_s": 1, "spent_gpu_s": gpus, "spent_dollars": gpus * gpu_hour_price / 3600}
        if self._path.exists():
            self._earlier = read_record(self._path)
        else:
            records = folder.read_metrics() + folder.read_evaluations()
            seconds = sum(record.get("step_s", 0) + record.get("eval_s", 0) for record in records)
            self._earlier = {key: rate * seconds for key, rate in self._rates.items()}

    def spent(self) -> Record:
        seconds = monotonic() - self._since
        return {key: self._earlier[key] + rate * seconds for key, rate in self._rates.items()}

    def save(self, state: RunState) -> None:
        """A run that was killed outright is left with the state and the time of its last save."""
        saved_at = datetime.now(UTC).isoformat(timespec="seconds")
        write_record(self._path, {**self.spent(), "state": state, "saved_at": saved_at})
