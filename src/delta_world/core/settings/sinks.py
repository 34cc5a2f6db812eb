"""Settings of the exporters of metrics: Prometheus and W&B."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from delta_world.core.progress import one_line
from delta_world.core.settings.base import Section

# Tools that read YAML 1.1, such as Helm, turn a bare `off` into false.
_SWITCH = {"false": "off", "true": "online", "on": "online"}
_Mode = Annotated[
    Literal["off", "online", "offline"], BeforeValidator(lambda given: _SWITCH.get(str(given).lower(), given))
]
# The W&B client prints the name itself.
_Name = Annotated[str, Field(min_length=1), AfterValidator(one_line)]


class SinkSettings(Section):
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
