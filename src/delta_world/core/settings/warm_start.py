"""Settings of the supervised fine-tuning (SFT) that comes before RL."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from delta_world.core.files import expand_home
from delta_world.core.settings.base import Section

SOLVER = "solver"

_File = Annotated[Path, AfterValidator(lambda path: expand_home(path).resolve())]


class WarmStartSettings(Section):
    teacher: str = SOLVER
    """Who writes the SFT data: `solver`, `anthropic:MODEL` or `openai:MODEL`. The `api` settings apply to a model."""
    episodes: tuple[_File, ...] = ()
    """Episode files to learn from, in place of a teacher."""
    per_family: int = Field(25, ge=1)
    """Verified episodes of each family, from the train split."""
    left_out_kinds: tuple[str, ...] = ("widened", "misclustered")
    """Kinds of task to leave out of the SFT data."""
    concurrency: int = Field(8, ge=1)
    """Solver episodes played at once."""
    pretraining_steps: int = Field(0, ge=0)
    """For `tiny` only: steps of pretraining on the episodes' tool outputs, before SFT."""
    epochs: int = Field(3, ge=1)
    """The most passes over the episodes. `tiny` gets new names in each, and needs dozens."""
    batch_size: int = Field(8, ge=1)
    """Episodes in one optimizer step."""
    learning_rate: float = Field(2e-5, gt=0)
    """The peak rate. It is reached after `warmup_steps`, and falls to zero over the last `cooldown_steps`."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """Replaces `optimizer.beta1` in SFT."""
    beta2: float = Field(0.999, ge=0, lt=1)
    """Replaces `optimizer.beta2` in SFT."""
    warmup_steps: int = Field(5, ge=0)
    """Steps over which the learning rate rises."""
    cooldown_steps: int = Field(20, ge=0)
    """Steps over which the learning rate falls, at the end."""
    target_probability: float | None = Field(None, gt=0, lt=1)
    """Start the cooldown early, once the model writes a whole episode with this mean probability at temperature 1."""
    checkpoint_every: int = Field(100, ge=1)
    """Steps between checkpoints, progress lines and checks of `target_probability`."""
