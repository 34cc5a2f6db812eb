"""What the guide added to the step. A kind that is not guided has no value."""

from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("guide.{kind}.strength", "guide_strength", "How strongly a kind is guided, from 0 to 1."),
    Signal("guide.{kind}.demonstrations", "guide_demonstrations", "Demonstrations of a kind in the step's batch."),
]
