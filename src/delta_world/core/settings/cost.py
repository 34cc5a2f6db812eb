"""What a run costs."""

from delta_world.core.settings.base import Section


class CostSettings(Section):
    pass
