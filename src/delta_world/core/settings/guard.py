"""Settings of the guard."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from delta_world.core.settings.base import Section

Level = Literal["off", "warn", "stop"]

# Tools that read YAML 1.1, such as Helm, turn a bare `off` into false.
_Level = Annotated[Level, BeforeValidator(lambda given: "off" if given in (False, "false") else given)]


class GuardSettings(Section):
    rules: dict[str, _Level] = Field(default_factory=dict)
    """`off`, `warn` or `stop` for any [rule](monitoring.md#the-guard), as in `guard.rules.lost_family=stop`."""
    stops: bool = True
    """With `false`, every rule that would stop the run only warns, except `budget`."""
    window: int = Field(10, ge=1)
    """Steps that are pooled for the metrics by family and kind, and for the rules on trends."""
    max_corrupted_share: float = Field(0.2, ge=0, le=1)
    """Stop if more than this share of one step's rollouts is corrupted."""
    max_gen_kl_error: float = Field(0.005, gt=0)
    """Stop if the KL divergence between sampler and trainer is above this for three steps in a row."""
    max_environment_error_share: float = Field(0.1, ge=0, le=1)
    """Stop if infrastructure errors cost more than this share of a step's episodes."""
    min_start_pass_at_1: float = Field(0.1, ge=0, le=1)
    """Stop if the SFT checkpoint's pass@1 on dev is [under this](sft.md#is-the-model-ready-for-rl)."""
    max_start_pass_at_1: float = Field(0.7, ge=0, le=1)
    """Warn if the SFT checkpoint's pass@1 on dev is over this."""
    stall_s: float = Field(1800, gt=0)
    """Stop if no episode or update finishes for this long."""
    resume_hint: str = "The same command resumes the run."
    """Printed after a stop or a failure. A launcher can put its own command for resuming here."""
    drill_share: float = Field(0.0, ge=0, le=1)
    """[Fault injection](monitoring.md#fault-injection): the share of a step's rollouts to corrupt on purpose."""
    drill_every: int = Field(2, ge=1)
    """Inject faults in the steps whose number is a multiple of this."""
