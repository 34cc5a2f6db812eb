"""Settings of when to give up on an API teacher."""

from pydantic import Field

from delta_world.core.settings.base import Section


class TeachSettings(Section):
    tries: int = Field(4, ge=1)
    """Tasks that a teacher may try for each episode wanted of a family."""
    patience: int = Field(10, ge=1)
    """Give up on a family if the teacher fails this many of its tasks and has solved none."""
