"""What a pilot found, as records and in words."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.monitoring.readiness import Figures, Readiness, Verdict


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
        figures = asdict(self.readiness)
        overall, _ = figures.pop("overall"), figures.pop("families")
        start = str(self.start) if self.start else None
        return {"row": self.row, **figures, "advice": self.advice, **overall, "start": start}


def show_row(result: Result, progress: Progress) -> None:
    readiness = result.readiness
    progress.line(f"\n{_heading('family', readiness)}")
    for family, figures in readiness.families.items():
        silent = family in readiness.no_signal_families
        record = {"event": "family", "row": result.row, "family": family, **asdict(figures), "no_signal": silent}
        progress.record(record, _line(family, figures, Verdict.NO_SIGNAL if silent else ""))
    words = f"Verdict on {result.row}: {readiness.verdict}. {readiness.reason}\n{result.advice}"
    progress.record({"event": "verdict", **result.record}, f"{_line('all', readiness.overall)}\n\n{words}")


def show_comparison(results: Sequence[Result], progress: Progress) -> None:
    """The rows come in order of what they cost, so the first that is ready is the one to train."""
    ready = next((result for result in results if result.start and result.readiness.verdict is Verdict.READY), None)
    if ready:
        advice = f"The first that is ready is {ready.row}. {ready.advice}"
    else:
        verdicts = {result.readiness.verdict for result in results if result.start}
        size = (
            "size in between"
            if len(verdicts) > 1
            else "larger size"
            if Verdict.NO_SIGNAL in verdicts
            else "smaller size"
        )
        advice = f"No model here is ready. Try a warm start of a {size}, with --warm-starts N."
    table = [_line(r.row, r.readiness.overall, _verdict(r.readiness)) for r in results]
    rows = [result.record for result in results]
    progress.record(
        {"event": "comparison", "rows": rows, "choice": ready.row if ready else None, "advice": advice},
        "\n".join(["", _heading("row", results[0].readiness), *table, "", advice]),
    )


def _verdict(readiness: Readiness) -> str:
    return readiness.verdict + ("" if readiness.sure else " (not sure)")


def _heading(name: str, readiness: Readiness) -> str:
    return _columns(name, "pass@1", "95% interval", f"mixed, of {readiness.group_size}", "empty claims", "")


def _line(name: str, figures: Figures, note: str = "") -> str:
    mixed = "-" if figures.mixed_share is None else f"{figures.mixed_share:.2f}"
    interval = f"{figures.low:.3f}-{figures.high:.3f}"
    return _columns(name, f"{figures.pass_at_1:.3f}", interval, mixed, f"{figures.empty_claim_share:.2f}", note)


def _columns(name: str, rate: str, interval: str, mixed: str, claims: str, note: str) -> str:
    return f"{name:<15}{rate:>7}{interval:>14}{mixed:>14}{claims:>14}  {note}".rstrip()
