"""The guard's findings and the evaluations as Kubernetes Events of the run's Job."""

from functools import cached_property

from delta_world.cluster.api import Api, JobIdentity, post_event
from delta_world.core.formats import Record
from delta_world.monitoring.exporters.base import Exporter
from delta_world.monitoring.findings import Finding


class EventsExporter(Exporter):
    def __init__(self) -> None:
        self._job = JobIdentity.own()

    @cached_property
    def _api(self) -> Api:
        return Api(self._job.namespace)

    def finding(self, finding: Finding) -> None:
        reason = "GuardStop" if finding.level == "stop" else "GuardWarning"
        post_event(self._api, self._job, reason, f"{finding.rule}: {finding.message}")

    def evaluation(self, metrics: Record) -> None:
        message = f"pass@1 on {metrics['split']} is {metrics['pass_at_1']:.3f} after step {metrics['step']}."
        post_event(self._api, self._job, "Evaluated", message, warning=False)
