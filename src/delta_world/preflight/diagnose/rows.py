"""A row of the diagnosis: one way to run the sampler, and what came of it."""

import math
from dataclasses import dataclass
from statistics import NormalDist, median

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.settings import load_settings

_Z = NormalDist().inv_cdf(0.975)
_KEYS = ("prefix_caching", "prefill_chunk", "eager", "graphs")


@dataclass(frozen=True)
class Row:
    prefix_caching: bool
    prefill_chunk: int
    graphs: str
    """A value of `sampler.graphs`, or `off` for eager mode."""

    @property
    def eager(self) -> bool:
        return self.graphs == "off"

    @property
    def sampler(self) -> Record:
        """The row as `sampler` settings."""
        graphs = {} if self.eager else {"graphs": self.graphs}
        return {
            "eager": self.eager,
            **graphs,
            "prefix_caching": self.prefix_caching,
            "prefill_chunk": self.prefill_chunk,
        }


STUDY_ROWS = (
    Row(True, 2048, "on"),
    Row(False, 2048, "on"),
    Row(False, 8192, "on"),
    Row(True, 8192, "on"),
    Row(False, 2048, "decode_only"),
    Row(False, 2048, "eager_backend"),
    Row(False, 2048, "off"),
)


def parse_row(text: str) -> Row:
    """A study row's number, or how a row differs from the defaults, as in `eager=false,prefill_chunk=8192`."""
    if text in (numbers := [str(number) for number in range(1, len(STUDY_ROWS) + 1)]):
        return STUDY_ROWS[numbers.index(text)]
    parts = [part.strip().removeprefix("sampler.") for part in text.split(",")]
    keys = [part.partition("=")[0].strip() for part in parts]
    if not set(keys) <= set(_KEYS):
        raise UserError(
            f"A row is a number from 1 to {len(STUDY_ROWS)}, or KEY=VALUE pairs of {', '.join(_KEYS)}"
            f" such as eager=false,prefill_chunk=8192, not {text!r}."
        )
    sampler = load_settings(overrides=[f"sampler.{part}" for part in parts]).sampler
    if sampler.eager and "graphs" in keys:
        raise UserError(f"The row {text!r} names a mode of CUDA graphs, so it needs eager=false too.")
    return Row(sampler.prefix_caching, sampler.prefill_chunk, "off" if sampler.eager else sampler.graphs)


@dataclass(frozen=True)
class Step:
    """One batch of a row."""

    rollouts: int
    corrupted: int
    seconds: float
    largest_gap: float = 0.0
    first: bool = False
    """Whether it was the first of its process, and so paid for compiling and warming up."""


@dataclass(frozen=True)
class Result:
    number: int
    row: Row
    steps: list[Step]
    failure: str | None = None
    """Why its last run ended early."""

    @property
    def rollouts(self) -> int:
        return sum(step.rollouts for step in self.steps)

    @property
    def corrupted(self) -> int:
        return sum(step.corrupted for step in self.steps)

    @property
    def corrupt_steps(self) -> int:
        return sum(step.corrupted > 0 for step in self.steps)

    @property
    def step_s(self) -> float:
        """The median. It needs at least one step."""
        return median([step.seconds for step in self.steps if not step.first] or [s.seconds for s in self.steps])

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.corrupted / self.rollouts, len(self.steps)) if self.rollouts else (0.0, 1.0)


def interval(share: float, batches: int) -> tuple[float, float]:
    """Wilson's 95% interval with a batch, not a rollout, as the unit: a batch's rollouts go bad together."""
    spread = _Z**2 / batches
    centre, reach = share + spread / 2, math.sqrt(share * (1 - share) * spread + spread**2 / 4)
    return max(0.0, (centre - reach) / (1 + spread)), min(1.0, (centre + reach) / (1 + spread))


def batches_to_rule_out(share: float) -> int:
    """How many batches without corruption bring the interval's upper end down to `share`."""
    return math.ceil(_Z**2 * (1 - share) / share)
