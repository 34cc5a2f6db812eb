"""Settings of the guard."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from delta_world.core.settings.base import Section

Level = Literal["off", "warn", "stop"]

# Tools that read YAML 1.1, such as Helm, turn a bare `off` into false.
_Level = Annotated[Level, BeforeValidator(lambda given: "off" if given in (False, "false") else given)]


class GuardSettings(Section):
    rules: dict[str, _Level] = Field(default_factory=dict)
    """`off`, `warn` or `stop` for any [rule](signals.md#the-guard), as in `guard.rules.lost_family=stop`."""
    stops: bool = True
    """With `false`, every rule that would stop the run only warns, except `budget`."""
    window: int = Field(10, ge=1)
    """Steps that are pooled for the figures by family and kind, and for the rules on trends."""
    max_corrupted_share: float = Field(0.2, ge=0, le=1)
    """The share of corrupted rollouts above which one step is enough to stop the run."""
    max_gen_kl_error: float = Field(0.005, gt=0)
    """The generation KL error may not stay above this for three steps."""
    max_environment_error_share: float = Field(0.1, ge=0, le=1)
    """The share of a step's episodes that our own errors may cost."""
    min_start_pass_at_1: float = Field(0.1, ge=0, le=1)
    """A model whose pass@1 on dev is under this has [no signal](pilot.md#the-verdict)."""
    max_start_pass_at_1: float = Field(0.7, ge=0, le=1)
    """A model whose pass@1 on dev is over this has little room left."""
    stall_s: float = Field(1800, gt=0)
    """A run that finishes nothing for this long, not an episode or an update, has stalled."""
    resume_hint: str = "The same command resumes the run."
    """The last words of a stop or a failure. Whatever launches the run can put its own command here."""
    drill_share: float = Field(0.0, ge=0, le=1)
    """For a drill: the share of a step's rollouts whose turn after the first tool result is replaced by garbage."""
    drill_every: int = Field(2, ge=1)
    """The drill hits the steps whose number is a multiple of this."""
