"""`delta-world compare` and its page: the tables, and each arm's curves over its seeds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from delta_world.core.files import write_text
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation.compare import Comparison, compare, words
from delta_world.evaluation.compare.arms import runs_in
from delta_world.monitoring.catalog import METRICS
from delta_world.monitoring.panels import Chart, Unit
from delta_world.report import charts, page
from delta_world.report.runs import Run, read_run


def _chart(title: str, unit: Unit, metric: str) -> Chart:
    return Chart(title, {title: METRICS[metric]}, unit)


_CURVES = {
    "Evaluations during training": (
        _chart("Pass@1 on dev", "share", "eval_pass_at_1"),
        _chart("Pass@1 on dev, by family", "share", "eval_family_pass_at_1"),
    ),
    "Training reward": (
        _chart("Reward", "share", "reward"),
        _chart("Mixed groups, over the window", "share", "window_mixed_ratio"),
        _chart("Reward by kind, over the window", "share", "window_kind_reward"),
    ),
    "The policy": (
        _chart("Policy entropy", "nats", "entropy_nats"),
        _chart("Observation loss", "nats", "observation_loss_nats"),
        _chart("Generated tokens an episode", "number", "generated_tokens"),
    ),
}


def compare_and_report(
    paths: Sequence[Path], split: str, progress: Progress, *, baseline: str | None = None, out: Path | None = None
) -> Comparison:
    """Show the comparison, and write its page to `out`, which may be a folder."""
    comparison = compare(paths, split, baseline)
    html = render_comparison(comparison)  # It reads the runs' metrics, and may refuse them.
    words.show(comparison, progress)
    out = out or (paths[0] if len(paths) == 1 and runs_in(paths[0]) else Path())
    page = out / f"compare-{split}.html" if out.is_dir() else out
    write_text(page, html)
    progress.record({"event": "report", "report": str(page)}, f"Wrote {page}")
    return comparison


def render_comparison(comparison: Comparison) -> str:
    """It holds no rollouts, so it is quick to write for any number of runs."""
    arms = {arm.name: [_up_to(m.step, m.folder) for m in arm.models] for arm in comparison.arms if arm.is_trained}
    runs = [run for own in arms.values() for run in own]
    curves = {**_CURVES, **{panel.title: panel.charts for panel in charts.guide_panels(runs)}} if arms else {}
    panels = [
        {"title": title, "charts": [charts.draw_arms(chart, arms) for chart in own], "marks": []}
        for title, own in curves.items()
    ]
    last_step = max([1, *(run.done for run in runs)])
    data = {"runs": list(arms), "lastStep": last_step, "panels": panels, "findings": [], "files": []}
    return page.render("comparison.html", data, comparison=comparison, words=words)


def _up_to(step: int | None, folder: RunFolder) -> Run:
    run = read_run(folder, folder.path.name)
    return replace(
        run,
        steps=[line for line in run.steps if line["step"] <= step],
        evaluations=[record for record in run.evaluations if record["step"] <= step],
    )
