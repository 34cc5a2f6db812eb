"""The checks before a run."""

from delta_world.core.settings.base import Section


class DoctorSettings(Section):
    pass
