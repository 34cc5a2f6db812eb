"""The settings of what watches a run: the checks before it, the guard, budgets and exporters."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from delta_world.core.progress import one_line
from delta_world.core.settings.base import Section


class DoctorSettings(Section):
    skip: tuple[Literal["versions", "gpus", "memory", "disk", "template", "rehearsal"], ...] = ()
    """[Checks](debugging.md#checking-a-machine) to skip. `rehearsal` stands for all that load the model."""
    episodes: int = Field(16, ge=1)
    """Episodes on which the sampler's and the trainer's log-probabilities are compared."""
    max_mean_gap: float = Field(0.25, gt=0)
    """The largest mean difference allowed between them, in nats."""


Level = Literal["off", "warn", "stop"]

# Tools that read YAML 1.1, such as Helm, turn a bare `off` into false.
_Level = Annotated[Level, BeforeValidator(lambda given: "off" if given in (False, "false") else given)]


class GuardSettings(Section):
    rules: dict[str, _Level] = Field(default_factory=dict)
    """`off`, `warn` or `stop` for any [rule](monitoring.md#the-guard), as in `guard.rules.lost_family=stop`."""
    stops: bool = True
    """With `false`, every rule that would stop the run only warns, except `budget`."""
    window: int = Field(10, ge=1)
    """Steps pooled for the `window` metrics and the rules on trends. For a family, at least those with 8 groups."""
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


class CostSettings(Section):
    gpu_hour_price: float = Field(5.75, ge=0)
    """Dollars for one GPU for one hour. The default is the price of the study's H200."""
    gpus: int | None = Field(None, ge=0)
    """The GPUs that the run holds, busy or not. The default is those of the trainer and the sampler."""
    max_hours: float | None = Field(None, gt=0)
    """Stop after this many wall-clock hours, over all resumptions."""
    max_gpu_hours: float | None = Field(None, gt=0)
    """Stop after this many GPU hours."""
    max_dollars: float | None = Field(100.0, gt=0)
    """Stop at this cost, by `cost.gpu_hour_price`. A run with no GPU costs nothing. `null` removes the limit."""


# Tools that read YAML 1.1, such as Helm, turn a bare `off` into false.
_SWITCH = {"false": "off", "true": "online", "on": "online"}
_Mode = Annotated[
    Literal["off", "online", "offline"], BeforeValidator(lambda given: _SWITCH.get(str(given).lower(), given))
]
# The W&B client prints the name itself.
_Name = Annotated[str, Field(min_length=1), AfterValidator(one_line)]


class ExporterSettings(Section):
    run_name: _Name | None = None
    """The run's name in Prometheus and W&B. The default is its folder's name and four hex digits from its path."""
    prometheus_port: int | None = Field(9770, ge=0, le=65535)
    """The port of the trainer's `/metrics`. 0 takes any free one, and `null` turns the exporter off."""
    prometheus_host: str = Field("127.0.0.1", min_length=1)
    """The address that the exporter listens on. It asks for no password."""
    prometheus_wait_s: float = Field(70, ge=0, le=3600)
    """The longest that a run waits for a last scrape when it ends. Keep it above the scrape interval."""
    prometheus_expected: bool = False
    """Wait for a last scrape even if none has come so far, so that a run which stops at once is still seen."""
    wandb: _Mode = "off"
    """`online` logs to Weights & Biases, and `offline` to `wandb/` in the run folder, for `wandb sync`."""
    wandb_project: str = Field("delta-world", pattern=r"^[^/\\#?%:]{1,128}$")
    """The W&B project."""
    wandb_entity: str | None = None
    """The W&B team or user. The default is the account's own."""


class KubernetesSettings(Section):
    events: bool = False
    """Post the guard's findings as Events of the Job that the run is in. The chart turns it on."""
    job_template: Path | None = None
    """A Job's manifest. With one, `diagnose` runs each row as a Job made from it. The chart provides it."""
