"""A run's metrics, the guard that acts on them, and the exporters that they are sent to."""
