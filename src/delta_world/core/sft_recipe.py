"""The settings that determine the SFT checkpoint. `sft`, `pilot` and the runs on a volume reuse one by them."""

from delta_world.core.formats import Record
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.core.settings.training import SOLVER

_ALWAYS = ("seed", "tasksets", "model.", "optimizer.", "warm_start.", "train.families")
_OVERRIDDEN = ("optimizer.beta1", "optimizer.beta2")
"""`warm_start` has its own."""
_LIMITS = ("agent.max_turns", "agent.max_new_tokens", "agent.context_tokens")
"""An episode that is over one is left out. If it is the solver's, the command fails instead."""


def sft_recipe(stored: Record) -> Record:
    """Those of a tree of settings, by dotted name. A setting that is newer than the tree counts at its default.

    Settings that a resumed run may change, such as the engine's, are not among them.
    """
    defaults = Settings().model_dump(mode="json")
    values = {key.name: key.value_in(stored if key.is_in(stored) else defaults) for key in KEYS if not key.may_change}
    deciding: tuple[str, ...] = _ALWAYS
    if values["warm_start.episodes"]:
        deciding += _LIMITS
    elif values["warm_start.teacher"] != SOLVER:
        deciding += (*_LIMITS, "agent.temperature")
    return {name: value for name, value in values.items() if name.startswith(deciding) and name not in _OVERRIDDEN}
