"""All that `delta-world compare` does."""

from collections.abc import Sequence
from pathlib import Path

from delta_world.core.files import write_text
from delta_world.core.progress import Progress
from delta_world.evaluation.compare import Comparison, compare
from delta_world.evaluation.compare.models import runs_in
from delta_world.evaluation.compare.words import show
from delta_world.report.comparison import render_comparison


def compare_and_report(
    paths: Sequence[Path], split: str, progress: Progress, *, baseline: str | None = None, out: Path | None = None
) -> Comparison:
    """Show the comparison, and write its page to `out`, which may be a folder."""
    comparison = compare(paths, split, baseline)
    html = render_comparison(comparison)  # It reads the runs' metrics, and may refuse them.
    show(comparison, progress)
    out = out or (paths[0] if len(paths) == 1 and runs_in(paths[0]) else Path())
    page = out / f"compare-{split}.html" if out.is_dir() else out
    write_text(page, html)
    progress.record({"event": "report", "report": str(page)}, f"Wrote {page}")
    return comparison
