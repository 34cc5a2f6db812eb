"""From the rows' counts to the setting at fault, a verdict on each row, and the row to use.

A few batches without corruption prove little by themselves, so a row is also judged by the rows that it resembles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from delta_world.preflight.diagnose.rows import Result, Row, batches_to_rule_out

_GRAPHS, _CACHING = "sampler.eager=false", "sampler.prefix_caching=true"
_RISKS = {_GRAPHS, _CACHING}
"""What is off by default, and needs evidence to be turned on."""
_TO_TRUST = batches_to_rule_out(0.25)
"""For a risk that nothing speaks against. The study's rarest corruption hit one batch in four."""
_TO_CLEAR = batches_to_rule_out(0.1)
"""For a row that has a setting under which other rows were corrupt."""
_CHANCE = 0.05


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


def _traits(row: Row) -> set[str]:
    return {f"sampler.{key}={str(value).lower()}" for key, value in row.sampler.items()}


def _causes(results: Sequence[Result]) -> set[str]:
    """What all corrupt rows share, less whatever a narrower setting explains too well for chance."""
    corrupt = [_traits(result.row) for result in results if result.corrupted]
    shared = set.intersection(*corrupt) if corrupt else set()
    bad = sum(result.corrupt_steps for result in results)
    batches = {
        trait: {(r.number, step) for r in results if trait in _traits(r.row) for step in range(len(r.steps))}
        for trait in shared
    }

    def explains_away(narrow: str, broad: str) -> bool:
        if batches[narrow] == batches[broad]:
            return narrow == _GRAPHS and broad.startswith("sampler.graphs=")  # Only one mode was tried.
        # If the broad one were the cause, this is the chance that every bad batch would fall within the narrow one.
        luck = math.comb(len(batches[narrow]), bad) / math.comb(len(batches[broad]), bad)
        return batches[narrow] < batches[broad] and luck < _CHANCE

    return {trait for trait in shared if not any(explains_away(other, trait) for other in shared)}


def _verdict(result: Result, results: Sequence[Result], causes: set[str]) -> Verdict:
    steps, traits = len(result.steps), _traits(result.row)
    if result.corrupted:
        return Verdict(result, "corrupt", f"{result.corrupt_steps} of its {steps} steps had corrupted rollouts")
    if result.failure:
        return Verdict(result, "crashed", result.failure)
    if (suspects := _suspects(traits, results, causes)) and steps < _TO_CLEAR:
        reason = f"it shares {' and '.join(sorted(suspects))} with corrupt rows, and {steps} steps can miss a bad batch"
        return Verdict(result, "inconclusive", reason, _TO_CLEAR)
    spotless = [other for other in results if not other.corrupted]
    seen = {risk: sum(len(r.steps) for r in spotless if risk in _traits(r.row)) for risk in sorted(traits & _RISKS)}
    if seen and seen[risk := min(seen, key=seen.__getitem__)] < _TO_TRUST:
        reason = f"only {seen[risk]} steps with {risk} were free of corruption, and so few can miss a bad batch"
        return Verdict(result, "inconclusive", reason, steps + _TO_TRUST - seen[risk])
    return Verdict(result, "clean", "no rollout was corrupted")


def _suspects(traits: set[str], results: Sequence[Result], causes: set[str]) -> set[str]:
    """The settings of a row that the corrupt rows cast doubt on."""
    if not causes:
        return {risk for risk in traits & _RISKS if any(r.corrupted and risk in _traits(r.row) for r in results)}
    return causes if causes <= traits else causes & traits & _RISKS
