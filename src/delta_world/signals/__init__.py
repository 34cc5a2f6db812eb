"""Figures about a step, as pure functions of its rollouts.

Each module of `measures` has a `measure(groups)` that gives some of them. A figure with nothing to measure is `None`.
"""

from collections.abc import Sequence
from typing import Any

from delta_world.core.discovery import public_modules
from delta_world.core.rollout import Rollout


def measure(groups: Sequence[Sequence[Rollout]]) -> dict[str, Any]:
    """Every figure of a step. A group is the rollouts of one prompt."""
    modules = public_modules(f"{__name__}.measures")
    return {name: figure for module in modules for name, figure in module.measure(groups).items()}
