"""The rows of a diagnosis, each one way to run the sampler, and from their counts the setting at fault.

A few batches without corruption prove little by themselves, so a row is also judged by the rows that it resembles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, median
from typing import Literal

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.settings import load_settings

_Z = NormalDist().inv_cdf(0.975)
_KEYS = ("prefix_caching", "prefill_chunk", "eager", "graphs")
_GRAPHS, _CACHING = "sampler.eager=false", "sampler.prefix_caching=true"
_RISKS = {_GRAPHS, _CACHING}
"""What is off by default, and needs evidence to be turned on."""
_TO_TRUST, _TO_CLEAR = (math.ceil(_Z**2 * (1 - share) / share) for share in (0.25, 0.1))
"""How many clean batches bring the interval's upper end down to 25% and 10%.

The first is for a risk that no row speaks against, since corruption can be as rare as one batch in four. The second is
for a row that has a setting under which other rows were corrupt.
"""
_CHANCE = 0.05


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

    @property
    def overrides(self) -> list[str]:
        """The same, as they are given to `--set`."""
        return [f"sampler.{key}={str(value).lower()}" for key, value in self.sampler.items()]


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


@dataclass(frozen=True)
class Verdict:
    result: Result
    verdict: Literal["clean", "inconclusive", "corrupt", "crashed"]
    reason: str
    steps_to_settle: int | None = None
    """For an inconclusive row, the steps in all after which it would be clean."""


@dataclass(frozen=True)
class Diagnosis:
    verdicts: list[Verdict]
    causes: list[str]
    """Settings, as `KEY=VALUE`, that every corrupt row has. Several mean that the rows cannot tell them apart."""
    recommended: Result | None


def judge(results: Sequence[Result]) -> Diagnosis:
    """Rows that were interrupted before their first step are left out."""
    results = [result for result in results if result.steps or result.failure]
    causes = _causes(results)
    verdicts = [_verdict(result, results, causes) for result in results]
    clean = [verdict.result for verdict in verdicts if verdict.verdict == "clean"]
    return Diagnosis(verdicts, sorted(causes), min(clean, key=lambda result: result.step_s, default=None))


def _causes(results: Sequence[Result]) -> set[str]:
    """What all corrupt rows share, less whatever a narrower setting explains too well for chance."""
    corrupt = [set(result.row.overrides) for result in results if result.corrupted]
    shared = set.intersection(*corrupt) if corrupt else set()
    bad = sum(result.corrupt_steps for result in results)
    batches = {
        setting: {(r.number, step) for r in results if setting in r.row.overrides for step in range(len(r.steps))}
        for setting in shared
    }

    def explains_away(narrow: str, broad: str) -> bool:
        if batches[narrow] == batches[broad]:
            return narrow == _GRAPHS and broad.startswith("sampler.graphs=")  # Only one mode was tried.
        # If the broad one were the cause, this is the chance that every bad batch would fall within the narrow one.
        luck = math.comb(len(batches[narrow]), bad) / math.comb(len(batches[broad]), bad)
        return batches[narrow] < batches[broad] and luck < _CHANCE

    return {setting for setting in shared if not any(explains_away(other, setting) for other in shared)}


def _verdict(result: Result, results: Sequence[Result], causes: set[str]) -> Verdict:
    steps, settings = len(result.steps), set(result.row.overrides)
    if result.corrupted:
        return Verdict(result, "corrupt", f"{result.corrupt_steps} of its {steps} steps had corrupted rollouts")
    if result.failure:
        return Verdict(result, "crashed", result.failure)
    if (suspects := _suspects(settings, results, causes)) and steps < _TO_CLEAR:
        reason = f"it shares {' and '.join(sorted(suspects))} with corrupt rows, and {steps} steps can miss a bad batch"
        return Verdict(result, "inconclusive", reason, _TO_CLEAR)
    uncorrupted = [other for other in results if not other.corrupted]
    seen = {
        risk: sum(len(r.steps) for r in uncorrupted if risk in r.row.overrides) for risk in sorted(settings & _RISKS)
    }
    if seen and seen[risk := min(seen, key=seen.__getitem__)] < _TO_TRUST:
        reason = f"only {seen[risk]} steps with {risk} were free of corruption, and so few can miss a bad batch"
        return Verdict(result, "inconclusive", reason, steps + _TO_TRUST - seen[risk])
    return Verdict(result, "clean", "no rollout was corrupted")


def _suspects(settings: set[str], results: Sequence[Result], causes: set[str]) -> set[str]:
    """The settings of a row that the corrupt rows cast doubt on."""
    if not causes:
        return {risk for risk in settings & _RISKS if any(r.corrupted and risk in r.row.overrides for r in results)}
    return causes if causes <= settings else causes & settings & _RISKS
