"""Fills the templates. They hold the page's words, and the scripts in `assets/` draw its charts and its rollouts."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.text import behavior_cell
from delta_world.monitoring.divergence import CORRUPTION_NATS
from delta_world.monitoring.panels import PANELS
from delta_world.report import charts
from delta_world.report.runs import Run


def render_report(runs: Sequence[Run]) -> str:
    findings = [
        {**finding, "run": index, "id": f"finding-{index}-{number}", "holds": run.holds(finding)}
        for index, run in enumerate(runs)
        for number, finding in enumerate(run.findings)
    ]
    findings.sort(key=lambda f: (f["holds"], f["holds"] and f["level"] == "stop", f["step"]), reverse=True)
    stored = [{"run": index, **file} for index, run in enumerate(runs) for file in run.rollout_files(len(runs))]
    families = {family for run in runs for line in run.steps for family in line.get("reward_by_family", ())}
    data = {
        "corruptionNats": CORRUPTION_NATS,
        "runs": [run.name for run in runs],
        "families": {family: CATALOG.family_label(family) for family in {*CATALOG.FAMILIES, *families}},
        "lastStep": max([1, *(run.done for run in runs), *(finding["step"] for finding in findings)]),
        "panels": [charts.draw_panel(panel, runs, findings) for panel in [*PANELS, *charts.guide_panels(runs)]],
        "findings": findings,
        "files": [file for file in stored if file["total"]],
    }
    damaged = [file for file in stored if not file["total"]]
    scripts = ["transcript.js", "browser.js"]
    return render("report.html", data, scripts, runs=runs, damaged=damaged, differences=_differences(runs))


def render(template: str, data: Record, more_scripts: Sequence[str] = (), **context: Any) -> str:
    """One file that may load nothing else, and run no script but these. `data` is for the scripts too."""
    names, assets = ["common.js", "charts.js", *more_scripts], files(__package__) / "assets"
    plotly = files("plotly") / "package_data" / "plotly.min.js"
    page = _TEMPLATES.get_template(template).render(
        context,
        data=data,
        style=(assets / "page.css").read_text(encoding="utf-8"),
        plotly=plotly.read_text(encoding="utf-8") if data["panels"] else "",
        script="\n".join((assets / name).read_text(encoding="utf-8") for name in names),
        now=datetime.now(UTC),
    )
    # A folder's name, or a model's words in a finding, can hold half a character.
    return page.encode(errors="replace").decode()


def _differences(runs: Sequence[Run]) -> list[list[str | None]]:
    """A row for each setting in which the runs differ."""
    flat = [dict(_flatten(run.settings)) for run in runs]
    rows = ([key, *(own.get(key) for own in flat)] for key in dict.fromkeys(key for own in flat for key in own))
    return [row for row in rows if len(set(row[1:])) > 1]


def _flatten(tree: Record, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


def _number(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e5 else f"{value:.1e}"
    return "–" if value is None else value


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_TEMPLATES.filters |= {
    "number": _number,
    "duration": _duration,
    "behavior": behavior_cell,
    "family": CATALOG.family_label,
    "counted": lambda number, noun: f"{number:,} {noun}{'s' * (number != 1)}",
    "indented_json": lambda tree: json.dumps(tree, indent=2, ensure_ascii=False),
    "sha256": lambda script: base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
}
