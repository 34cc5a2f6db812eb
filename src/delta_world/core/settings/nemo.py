"""Settings of the NeMo RL engine."""

from delta_world.core.settings.base import Section


class NemoSettings(Section):
    pass
