"""Settings of the guard."""

from delta_world.core.settings.base import Section


class GuardSettings(Section):
    pass
