"""The settings of training: SFT and its teacher, RL, the guide, and evaluation."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from delta_world.core.files import expand_home
from delta_world.core.settings.base import MayChange, Section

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
    """Kinds of task to leave out of the SFT data, such as `widened` or `erasure/combined`."""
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


class TeachSettings(Section):
    tries: int = Field(4, ge=1)
    """Tasks that a teacher may try for each episode wanted of a family."""
    patience: int = Field(10, ge=1)
    """Give up on a family if the teacher fails this many of its tasks and has solved none."""


class PilotSettings(Section):
    few_shot: bool = False
    """Also evaluate the model with demonstrations in its system prompt."""
    shots: int = Field(1, ge=1)
    """Demonstrations of each family in that prompt, which shows at most five families."""
    warm_starts: tuple[PositiveInt, ...] = ()
    """Also evaluate SFT on each of these numbers of episodes a family, such as `10,25,100`."""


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
    """The families to train and evaluate on, such as `A,erasure`, of any task set. Empty means all of `tasksets`."""
    tasks: tuple[str, ...] = ()
    """Training tasks to cycle through, such as `train/E/0,train/E/1`. Empty means new tasks at every step."""
    task_sampling: Annotated[Literal["uniform", "adaptive"], MayChange()] = "uniform"
    """`adaptive` takes [more tasks of the kinds whose groups are mixed](training.md#task-sampling). With `uniform`,
    runs with the same seed see the same prompts."""
    learning_rate: float = Field(1e-6, gt=0)
    """The learning rate after the warm-up."""
    warmup_steps: int = Field(0, ge=0)
    """Steps of linear warm-up of the learning rate."""
    cooldown_steps: int = Field(0, ge=0)
    """Steps of linear decay at the end of the run. They move if `steps` changes."""
    minibatches: int = Field(1, ge=1)
    """Parts that a step's rollouts are split into, with an optimizer update on each."""
    updates_per_step: int = Field(1, ge=1)
    """Optimizer updates on each minibatch. The ratio is always against the policy before the step."""
    overlap: Annotated[bool, MayChange()] = False
    """Play the next step's episodes while this one is learned from. It needs
    [a sampler with its own weights](training.md#sampling-while-training)."""
    clip: float = Field(0.2, gt=0, lt=1)
    """The probability ratio is clipped to within this of 1."""
    kl_beta: float = Field(0.01, ge=0)
    """β, the weight of the KL penalty in the `grpo-kl` arm."""
    checkpoint_every: Annotated[int, MayChange()] = Field(10, ge=1)
    """Steps between checkpoints. Every evaluated step gets one too."""
    save: bool = True
    """With `false`, the run writes no checkpoint or model, and starts over if it is resumed."""

    @property
    def is_adaptive(self) -> bool:
        return self.task_sampling == "adaptive" and not self.tasks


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


class GuideSettings(Section):
    enabled: bool = False
    """Add [demonstrations](training.md#the-guide) of the kinds of task that the policy keeps failing."""
    patience: int = Field(3, ge=1)
    """Guide a kind after this many groups in a row with no success. Its pass rate is taken over as many."""
    withdraw_at: float = Field(0.8, gt=0, le=1)
    """The pass rate at which a kind's demonstrations stop."""
    demonstrations: int = Field(4, ge=1)
    """Demonstrations of each guided kind in a step."""
    weight: float = Field(1.0, gt=0)
    """At full strength, a kind's demonstrations weigh as much as a group whose rollouts all have this advantage."""
