"""What a pilot found, as records and in words."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.environment import CATALOG
from delta_world.evaluation.text import aligned, bracketed
from delta_world.monitoring.readiness import Readiness, ReadinessMetrics, Verdict


@dataclass(frozen=True)
class Result:
    """One row of a pilot."""

    row: str
    readiness: Readiness
    start: Path | None
    """What `train --start` takes. A prompt cannot be trained from, so few-shot has none."""

    @property
    def advice(self) -> str:
        if self.start is None:
            return "`train` uses no such prompt, so this row only shows whether prompting helps."
        if self.readiness.verdict is Verdict.NO_SIGNAL:
            return self.readiness.advice
        return f"{self.readiness.advice} `train` takes it with --start {shlex.quote(str(self.start))}"

    @property
    def record(self) -> Record:
        metrics = asdict(self.readiness)
        overall, _ = metrics.pop("overall"), metrics.pop("families")
        start = str(self.start) if self.start else None
        return {"row": self.row, **metrics, "advice": self.advice, **overall, "start": start}


def show_row(result: Result, progress: Progress) -> None:
    readiness, silent = result.readiness, result.readiness.no_signal_families
    rows = [
        _cells(CATALOG.family_label(family), metrics, Verdict.NO_SIGNAL if family in silent else "")
        for family, metrics in readiness.families.items()
    ]
    heading, *lines, overall = aligned([_heading("family", readiness), *rows, _cells("all", readiness.overall, "")])
    progress.line(f"\n{heading}")
    for (family, metrics), line in zip(readiness.families.items(), lines, strict=True):
        record = {"event": "family", "row": result.row, "family": family, **asdict(metrics)}
        progress.record(record | {"no_signal": family in silent}, line)
    words = f"Verdict on {result.row}: {readiness.verdict}. {readiness.reason}\n{result.advice}"
    progress.record({"event": "verdict", **result.record}, f"{overall}\n\n{words}")


def show_comparison(results: Sequence[Result], progress: Progress) -> None:
    """The rows come in order of what they cost, so the first that is ready is the one to train."""
    ready = next((result for result in results if result.start and result.readiness.verdict is Verdict.READY), None)
    if ready:
        advice = f"The first that is ready is {ready.row}. {ready.advice}"
    else:
        verdicts = {result.readiness.verdict for result in results if result.start}
        size = "larger size" if Verdict.NO_SIGNAL in verdicts else "smaller size"
        size = "size in between" if len(verdicts) > 1 else size
        advice = f"No model here is ready. Try a warm start of a {size}, with --warm-starts N."
    table = [_cells(r.row, r.readiness.overall, _verdict(r.readiness)) for r in results]
    rows = [result.record for result in results]
    progress.record(
        {"event": "comparison", "rows": rows, "choice": ready.row if ready else None, "advice": advice},
        "\n".join(["", *aligned([_heading("row", results[0].readiness), *table]), "", advice]),
    )


def _verdict(readiness: Readiness) -> str:
    return readiness.verdict + ("" if readiness.sure else " (not sure)")


def _heading(name: str, readiness: Readiness) -> list[str]:
    return [name, "pass@1 [95% interval]", f"mixed, of {readiness.group_size}", "false success", ""]


def _cells(name: str, metrics: ReadinessMetrics, note: str) -> list[str]:
    mixed = "-" if metrics.mixed_share is None else f"{metrics.mixed_share:.2f}"
    rate = bracketed(metrics.pass_at_1, metrics.low, metrics.high)
    return [name, rate, mixed, f"{metrics.empty_claim_share:.2f}", note]
