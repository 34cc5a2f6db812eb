"""The task set `delta-world-verifiers`. verifiers finds a task set only as a top-level package."""

from delta_world.adapters.verifiers import DeltaWorldHarness, DeltaWorldTaskset

__all__ = ["DeltaWorldHarness", "DeltaWorldTaskset"]
