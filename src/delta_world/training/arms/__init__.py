"""The objectives. Each public module here is one arm, with a `NAME` to show and a `parse(name, settings)`."""

from delta_world.core.discovery import public_modules
from delta_world.core.errors import Refusal
from delta_world.core.settings import Settings
from delta_world.training.arms._arm import Arm, Weights

__all__ = ["Arm", "Weights", "get_arm"]


def get_arm(settings: Settings) -> Arm:
    """The arm that `settings.arm` names."""
    modules = public_modules(__name__)
    for module in modules:
        if arm := module.parse(settings.arm, settings):
            return arm
    raise Refusal(f"There is no arm named {settings.arm!r}. The arms are: {', '.join(m.NAME for m in modules)}.")
