"""Where signals are sent, besides the run folder."""

from delta_world.core.settings.base import Section


class SinkSettings(Section):
    pass
