"""Settings of the training loop and its evaluations."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from delta_world.core.files import expand_home
from delta_world.core.settings.base import MayChange, Section

_Folder = Annotated[Path, AfterValidator(lambda path: expand_home(path).resolve())]


class TrainSettings(Section):
    start: _Folder | None = None
    """The SFT checkpoint: a model folder, or another run's folder. Without one, the run makes its own."""
    steps: Annotated[int, MayChange()] = Field(90, ge=0)
    """RL steps. With 0, the run only makes and evaluates the SFT checkpoint."""
    prompts: int = Field(8, ge=1)
    """Tasks in a step."""
    rollouts: int = Field(8, ge=2)
    """Episodes of each task in a step: the size of a group."""
    families: tuple[str, ...] = ()
    """The families to train and evaluate on, such as `A,E`. Empty means all."""
    tasks: tuple[str, ...] = ()
    """Training tasks to cycle through, such as `train/E/0,train/E/1`. Empty means new tasks at every step."""
    learning_rate: float = Field(1e-6, gt=0)
    """The learning rate after the warm-up."""
    warmup_steps: int = Field(0, ge=0)
    """Steps of linear warm-up of the learning rate."""
    cooldown_steps: int = Field(0, ge=0)
    """Steps of linear decay at the end of the run. They move if `steps` changes."""
    updates_per_step: int = Field(1, ge=1)
    """Optimizer updates on each step's rollouts. The ratio is always against the policy that sampled them."""
    clip: float = Field(0.2, gt=0, lt=1)
    """The probability ratio is clipped to within this of 1."""
    kl_beta: float = Field(0.01, ge=0)
    """β, the weight of the KL penalty in the `grpo-kl` arm."""
    checkpoint_every: Annotated[int, MayChange()] = Field(10, ge=1)
    """Steps between checkpoints. Every evaluated step gets one too."""
    save: bool = True
    """With `false`, the run writes no checkpoint or model, and starts over if it is resumed."""


class EvalSettings(Section):
    enabled: bool = True
    """With `false`, nothing is evaluated, so the guard cannot compare with the SFT checkpoint."""
    every: Annotated[int, MayChange()] = Field(30, ge=1)
    """Steps between evaluations on dev. The SFT checkpoint and the last step are always evaluated."""
    per_family: int = Field(40, ge=1)
    """Tasks of each family in an evaluation."""
    samples: int = Field(4, ge=1)
    """Episodes of each task."""
    world_model: Annotated[bool, MayChange()] = True
    """Whether `delta-world eval` also gives the [world-model score](evaluation.md#the-world-model-score)."""
    world_model_episodes: Annotated[_Folder | None, MayChange()] = None
    """An episode file, or an evaluation's rollouts, to score in place of the built-in episodes."""
