"""What a rule is given by the clock, and what it gives the guard."""

from collections.abc import Callable
from dataclasses import dataclass, field

from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.monitoring.exporter import RunState


@dataclass(frozen=True)
class Concern:
    """It becomes a `Finding`, whose fields these are, unless the rule is off or has said so lately."""

    seen: str
    advice: str
    subject: str = ""
    remedy: dict[str, str] = field(default_factory=dict)
    shown_by: Callable[[Rollout], bool] | None = None
    """Picks out the rollouts that show it. If none at hand does, it is history, and is dropped."""
    mild: bool = False
    """An early sign, which never stops a run."""


@dataclass(frozen=True)
class Moment:
    state: RunState
    figures: Record
    """The live figures: `idle_s`, `generating`, `waiting`, and what has been spent."""
