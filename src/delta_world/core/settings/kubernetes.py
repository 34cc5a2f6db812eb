"""What a run does in a Kubernetes cluster."""

from pathlib import Path

from delta_world.core.settings.base import Section


class KubernetesSettings(Section):
    events: bool = False
    """Post the guard's findings as Events of the Job that the run is in. The chart turns it on."""
    job_template: Path | None = None
    """A Job's manifest. With one, `diagnose` runs each row as a Job made from it. The chart provides it."""
