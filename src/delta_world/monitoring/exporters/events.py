"""The guard's findings as Kubernetes Events of the run's Job."""

from functools import cached_property

from delta_world.cluster.api import Api, JobIdentity
from delta_world.cluster.events import post_event
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.exporter import Exporter, Finding, RunState


def open_exporter(settings: Settings, folder: RunFolder, progress: Progress) -> Exporter | None:
    return _Events(JobIdentity.own()) if settings.kubernetes.events else None


class _Events:
    def __init__(self, job: JobIdentity) -> None:
        self._job = job

    @cached_property
    def _api(self) -> Api:
        return Api(self._job.namespace)

    def finding(self, finding: Finding) -> None:
        reason = "GuardStop" if finding.level == "stop" else "GuardWarning"
        post_event(self._api, self._job, reason, f"{finding.rule}: {finding.message}")

    def evaluation(self, figures: Record) -> None:
        message = f"pass@1 on {figures['split']} is {figures['pass_at_1']:.3f} after step {figures['step']}."
        post_event(self._api, self._job, "Evaluated", message, warning=False)

    def step(self, figures: Record, groups: Groups) -> None:
        pass

    def live(self, figures: Record) -> None:
        pass

    def state(self, state: RunState) -> None:
        pass

    def close(self) -> None:
        pass
