"""A comparison in sentences and tables, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass

from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.environment import CATALOG
from delta_world.evaluation.compare import Comparison
from delta_world.evaluation.stored import PARTS
from delta_world.evaluation.text import FEW_FAMILIES, aligned, bracketed, listed

BEYOND_NOISE = "*"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def heading(comparison: Comparison) -> str:
    own = comparison.conditions
    return (
        f"On {own['split']}: {own['per_family']} instances a family, {own['samples']} samples each, at temperature"
        f" {own['agent.temperature']}. Brackets hold 95% intervals."
    )


def legend(comparison: Comparison) -> str:
    words = (
        f"{BEYOND_NOISE} marks an interval that leaves out 0. Where arms are equal, up to one in 20 does so by chance."
    )
    return words if comparison.differences else ""


def verdicts(comparison: Comparison) -> list[str]:
    return [" ".join(_verdict(difference)) for difference in comparison.differences]


def tables(comparison: Comparison) -> list[Table]:
    scores, differences, families = comparison.scores, comparison.differences, comparison.conditions["families"]
    unit = next((score["world_model"]["unit"].replace("_", " ") for score in scores if score["world_model"]), None)
    parts, label = PARTS if unit else (), CATALOG.family_label
    summary = Table(
        f"Pass@1, and the world-model score in {unit} (lower is better)" if unit else "Pass@1",
        ["arm", "seeds", "step", "pass@1", "each seed", *(f"{part} tokens" for part in parts)],
        [
            [score["arm"], str(len(score["seeds"])), "–" if score["step"] is None else str(score["step"])]
            + [_cell(score), " ".join(f"{run['pass_at_1']:.3f}" for run in score["runs"])]
            + [_cell((score["world_model"] or {}).get(part)) for part in parts]
            for score in scores
        ],
    )
    by_family = Table(
        "Pass@1 by family",
        ["family", *(score["arm"] for score in scores)],
        [[label(family), *(_cell(score["families"][family]) for score in scores)] for family in families],
    )
    if not differences:
        return [summary, by_family]
    rows = [["pass@1", *map(_cell, differences)]]
    for key, words in {"families": "only", **({} if families[FEW_FAMILIES:] else {"without": "without"})}.items():
        rows += [[f"{words} {label(f)}", *(_cell(d[key][f]) for d in differences)] for f in families if families[1:]]
    rows += [[f"world model, {p}", *(_cell((d["world_model"] or {}).get(p)) for d in differences)] for p in parts]
    header = ["", *(f"{difference['arm']} − {difference['baseline']}" for difference in differences)]
    return [summary, Table("Paired differences", header, rows), by_family]


def show(comparison: Comparison, progress: Progress) -> None:
    """All of it. The tables are for a person, and hold nothing that the records do not."""
    for score in comparison.scores:
        progress.record({"event": "arm", **score}, f"{score['arm']}: {', '.join(run['run'] for run in score['runs'])}")
    parts = [heading(comparison), *map(_table_text, tables(comparison)), legend(comparison)]
    progress.line("".join(f"\n{part}\n" for part in parts if part))
    for difference, verdict in zip(comparison.differences, verdicts(comparison), strict=True):
        progress.record({"event": "difference", **difference, "verdict": verdict}, verdict)
    for note in comparison.notes:
        progress.record({"event": "note", "note": note}, f"Note: {note}")


def _cell(metric: Record | None) -> str:
    """A metric with its interval. A difference has its sign, and a mark if it is beyond noise."""
    if metric is None:
        return "–"
    if "difference" not in metric:
        return bracketed(metric["value" if "value" in metric else "pass_at_1"], metric["low"], metric["high"])
    return _signed(metric) + ("" if metric["within_noise"] else f" {BEYOND_NOISE}")


def _signed(metric: Record) -> str:
    return f"{metric['difference']:+z.3f} [{metric['low']:+.3f}, {metric['high']:+.3f}]"


def _verdict(difference: Record) -> Iterator[str]:
    arm, baseline, side = difference["arm"], difference["baseline"], _side(difference)
    if side:
        yield f"{arm} is {side} {baseline} in pass@1: {_signed(difference)}."
    else:
        yield f"The difference in pass@1 between {arm} and {baseline} is within noise: {_signed(difference)}."
    without = {CATALOG.family_label(family): _side(own) for family, own in difference["without"].items()}
    for other in ("", "ahead of", "behind"):
        if other != side and (families := [family for family in without if without[family] == other]):
            outcome = f"{arm} is {other} {baseline}" if other else "the difference is within noise"
            which = families[0] if len(families) == 1 else f"any one of {listed(families)}"
            which = f"any one of {len(families)} of the families" if families[FEW_FAMILIES:] else which
            yield f"Without {which}, {outcome}."
    if side and without and set(without.values()) == {side}:
        yield "That holds without any one family."
    if scores := difference["world_model"]:
        predictable = scores["predictable"]
        outcome = "better" if predictable["difference"] < 0 else "worse"
        outcome = "within noise of the other's" if predictable["within_noise"] else outcome
        yield f"On predictable tokens, the world-model score of {arm} is {outcome}."
    if not difference["training_noise_measured"]:
        yield "Training noise is not measured."


def _side(metric: Record) -> str:
    return "" if metric["within_noise"] else "ahead of" if metric["difference"] > 0 else "behind"


def _table_text(table: Table) -> str:
    return "\n".join([table.title, *(f"  {line}" for line in aligned([table.header, *table.rows]))])
