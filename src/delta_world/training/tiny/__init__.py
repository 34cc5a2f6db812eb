"""A small NemotronH made from scratch, with a vocabulary that fits its tasks."""

from delta_world.training.tiny.model import write_tiny_model
from delta_world.training.tiny.renaming import Renamer, renamer_for

__all__ = ["Renamer", "renamer_for", "write_tiny_model"]
