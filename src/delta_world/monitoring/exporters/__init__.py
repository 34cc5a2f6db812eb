"""Where a run's signals go, besides its folder. No sink can slow a run down or stop it.

Each public module here has `open_exporter(settings, folder, progress)`, which gives an `Exporter`, or `None` if it is
off. That function must be quick and write nothing. The sink's methods may block or raise: they are called in order,
on a thread of the sink's own.
"""

from time import monotonic
from typing import Self

from delta_world.core.discovery import public_modules
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.exporter import Finding, RunState
from delta_world.monitoring.exporters._courier import CLOSE_S, HURRIED_CLOSE_S, Courier

__all__ = ["Sinks", "open_exporters"]


def open_exporters(settings: Settings, folder: RunFolder, progress: Progress) -> "Sinks":
    """Every sink that is turned on. One that cannot be opened is a warning."""
    couriers = []
    for module in public_modules(__name__):
        courier = Courier(module.__name__.rpartition(".")[2], progress)
        if courier.open(module.open_exporter, settings, folder, progress):
            couriers.append(courier)
    return Sinks(couriers, max(CLOSE_S, settings.sinks.prometheus_wait_s))


class Sinks:
    """Several sinks as one. Any thread may call it, and only `close` waits."""

    def __init__(self, couriers: list[Courier], close_s: float) -> None:
        self._couriers = couriers
        self._close_s = close_s
        self._state: RunState | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error and self._state is None:  # The run ended before it had begun to say what it was doing.
            self.state(RunState.FAILED if isinstance(error, Exception) else RunState.INTERRUPTED)
        self.close()

    def step(self, figures: Record, groups: Groups) -> None:
        for courier in self._couriers:
            courier.send("step", figures, groups)

    def evaluation(self, figures: Record) -> None:
        for courier in self._couriers:
            courier.send("evaluation", figures)

    def finding(self, finding: Finding) -> None:
        for courier in self._couriers:
            courier.send("finding", finding)

    def live(self, figures: Record) -> None:
        for courier in self._couriers:
            courier.send("live", figures)

    def state(self, state: RunState) -> None:
        self._state = state
        for courier in self._couriers:
            courier.send("state", state)

    def close(self) -> None:
        """Give every sink the same few moments to finish."""
        couriers, self._couriers = self._couriers, []
        for courier in couriers:
            courier.send("close")
        deadline = monotonic() + 1 + (HURRIED_CLOSE_S if self._state is RunState.INTERRUPTED else self._close_s)
        for courier in couriers:
            courier.wait(deadline - monotonic())
