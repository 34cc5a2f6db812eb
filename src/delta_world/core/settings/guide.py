"""Settings of the guide, which shows the policy how to do the kinds of task that it keeps failing."""

from pydantic import Field

from delta_world.core.settings.base import Section


class GuideSettings(Section):
    enabled: bool = False
    """Add [demonstrations](training.md#the-guide) of the kinds of task that the policy keeps failing."""
    patience: int = Field(3, ge=1)
    """Guide a kind after this many groups in a row with no success. Its pass rate is taken over as many."""
    withdraw_at: float = Field(0.8, gt=0, le=1)
    """The pass rate at which a kind's demonstrations stop."""
    demonstrations: int = Field(4, ge=1)
    """Demonstrations of each guided kind in a step."""
    weight: float = Field(1.0, gt=0)
    """At full strength, a kind's demonstrations weigh as much as a group whose rollouts all have this advantage."""
