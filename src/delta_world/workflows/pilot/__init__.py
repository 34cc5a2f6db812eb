"""`delta-world pilot`: is this model ready for RL, and would a prompt or a warm start make it so?"""

from delta_world.workflows.pilot.trials import pilot

__all__ = ["pilot"]
