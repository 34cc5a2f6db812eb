"""Events of a Job, for `kubectl get events` and `kubectl describe`."""

import textwrap
from datetime import UTC, datetime

from delta_world.cluster.api import Api, JobIdentity

_MAX_MESSAGE = 1000


def post_event(api: Api, job: JobIdentity, reason: str, message: str, *, warning: bool = True) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    api.create_event(
        {
            "metadata": {"generateName": f"{job.name}-"},
            "involvedObject": {**job.reference, "namespace": job.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": textwrap.shorten(message, _MAX_MESSAGE),
            "source": {"component": "delta-world"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
    )
