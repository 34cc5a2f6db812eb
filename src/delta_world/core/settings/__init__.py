"""Typed settings, from a preset, a file and overrides."""

from delta_world.core.settings.schema import Settings
from delta_world.core.settings.sources import DEFAULT_PRESET, PRESETS, load_settings

__all__ = ["DEFAULT_PRESET", "PRESETS", "Settings", "load_settings"]
