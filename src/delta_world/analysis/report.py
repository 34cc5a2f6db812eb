"""A run's report: one HTML file that needs nothing else."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from delta_world.core.files import write_text
from delta_world.core.formats import Record, read_record
from delta_world.core.run_folder import RunFolder

_COLUMNS = ("step", "reward", "mixed_share", "observation_loss", "grad_norm", "max_logprob_gap", "environment_errors")

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
svg { width: 100%; font-size: 11px }
"""


def write_report(folder: RunFolder) -> None:
    settings, metrics, evaluations = read_record(folder.settings), folder.read_metrics(), folder.read_evaluations()
    title = escape(f"Delta World: {settings['arm']}, seed {settings['seed']}")
    families = list(evaluations[0]["families"]) if evaluations else []
    by_family = (
        [e["step"], e["pass_at_1"], *(e["families"][f]["pass_at_1"] for f in families), e["environment_errors"]]
        for e in evaluations
    )
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<h2>Pass@1 on dev</h2>
{_table(["step", "all", *families, "environment_errors"], by_family)}
<h2>Training reward (line) and pass@1 on dev (dots)</h2>
{_chart(metrics, evaluations)}
<h2>Steps</h2>
{_table(_COLUMNS, ([line.get(column) for column in _COLUMNS] for line in metrics))}
<h2>Settings</h2>
<pre>{escape(json.dumps(settings, indent=2, ensure_ascii=False))}</pre>
</html>
"""
    write_text(folder.report, page)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    head = "".join(f"<th>{escape(name.replace('_', ' '))}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{_cell(value)}</td>' for value in row)}</tr>\n" for row in rows)
    return f"<table><tr>{head}</tr>\n{body}</table>"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    return "" if value is None else escape(str(value))


def _chart(metrics: Sequence[Record], evaluations: Sequence[Record]) -> str:
    last = max(len(metrics), 1)

    def x(step: int) -> str:
        return f"{40 + 640 * step / last:.1f}"

    def y(share: float) -> str:
        return f"{190 - 180 * share:.1f}"

    line = " ".join(f"{x(step['step'])},{y(step['reward'])}" for step in metrics)
    shapes = [
        *(f'<path d="M40 {y(v)}H680" stroke="#ddd"/><text x="10" y="{y(v)}" dy="4">{v}</text>' for v in (0, 0.5, 1)),
        *(f'<text x="{x(step)}" y="210" text-anchor="middle">step {step}</text>' for step in (0, last)),
        f'<polyline points="{line}" fill="none" stroke="#27c" stroke-width="2"/>',
        *(f'<circle cx="{x(e["step"])}" cy="{y(e["pass_at_1"])}" r="4" fill="#d60"/>' for e in evaluations),
    ]
    return f'<svg viewBox="0 0 710 220" role="img" aria-label="Reward by step">{"".join(shapes)}</svg>'
