"""What a run does in a Kubernetes cluster."""

from delta_world.core.settings.base import Section


class KubernetesSettings(Section):
    pass
