"""The figures and settings as tables, which need no script."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from delta_world.core.formats import Record
from delta_world.report.markup import Html, table, tag
from delta_world.report.runs import Run

_STEP_COLUMNS = {
    "step": "step",
    "reward": "reward",
    "all_fail_share": "all fail",
    "mixed_share": "mixed",
    "corrupted": "corrupted",
    "gen_kl_error": "KL error",
    "max_seq_mult_prob_error": "worst ratio",
    "entropy": "entropy",
    "observation_loss": "observation loss",
    "grad_norm": "gradient norm",
    "environment_errors": "environment errors",
    "step_s": "seconds",
}


def evaluations(runs: Sequence[Run]) -> Html | None:
    families = sorted({family for run in runs for record in run.evaluations for family in record["families"]})
    rows = [
        [run.name, record["step"] or "S0", record["pass_at_1"]]
        + [record["families"].get(family, {}).get("pass_at_1") for family in families]
        for run in runs
        for record in run.evaluations
    ]
    first = 0 if runs[1:] else 1
    return table(["run", "step", "all", *families][first:], (row[first:] for row in rows)) if rows else None


def details(runs: Sequence[Run]) -> Html:
    parts = [_fold("Settings that differ", _differences(runs))] if runs[1:] else []
    for run in runs:
        of = f" of {run.name}" if runs[1:] else ""
        steps = table(list(_STEP_COLUMNS.values()), ([line.get(key) for key in _STEP_COLUMNS] for line in run.steps))
        settings = tag("pre", json.dumps(run.settings, indent=2, ensure_ascii=False))
        parts += [_fold(f"Steps{of}", steps), _fold(f"Settings{of}", settings)]
    return tag("section", tag("h2", "Steps and settings"), parts, id="details")


def _fold(title: str, content: Html) -> Html:
    return tag("details", tag("summary", title), content, class_="card")


def _differences(runs: Sequence[Run]) -> Html:
    flat = [dict(_flatten(run.settings)) for run in runs]
    rows = ([key, *(own.get(key) for own in flat)] for key in dict.fromkeys(key for own in flat for key in own))
    return table(["setting", *(run.name for run in runs)], (row for row in rows if len(set(row[1:])) > 1))


def _flatten(tree: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
