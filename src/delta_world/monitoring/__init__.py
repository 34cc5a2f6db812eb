"""Figures about a run, the guard that acts on them, and the sinks that they are sent to."""

from delta_world.monitoring.figures import measure

__all__ = ["measure"]
