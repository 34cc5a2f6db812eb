"""How metrics are written for a person, and what `delta-world eval` prints."""

from collections.abc import Iterable, Sequence

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.stored import PARTS

FEW_FAMILIES = 6
"""With more, text for a person leaves out what it would say of each, which the records still hold."""


def bracketed(value: float, low: float, high: float) -> str:
    return f"{value:.3f} [{low:.3f}, {high:.3f}]"


def listed(names: Iterable[object]) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def family_lines(result: Record) -> list[Record]:
    """Exactly one for each family. What holds for all of them is in each."""
    score = result["world_model"]
    overall = ("pass_at_1", "low", "high", "instances", "pass_at_k")
    shared = {
        "split": result["conditions"]["split"],
        "step": result["step"],
        "overall": {key: result[key] for key in overall},
        "world_model": score and {key: score[key] for key in ("digest", "episodes", *PARTS)},
        "path": result["path"],
    }
    return [{"family": family, **rates, **shared} for family, rates in result["families"].items()]


def describe_passes(result: Record) -> str:
    conditions = result["conditions"]
    size = f"{conditions['per_family']} instance(s) a family, {conditions['samples']} sample(s) each"
    turns = f"at most {conditions['agent.max_turns']} turns of {conditions['agent.max_new_tokens']} tokens"
    turns += ", with thinking" * conditions.get("agent.thinking", False)
    lines = [
        f"{size}; temperature {conditions['agent.temperature']}, {turns}; 95% intervals",
        "",
        *_pass_table(result),
        "",
    ]
    ended = ", ".join(f"{ending} {count}" for ending, count in result["endings"].items() if count)
    lines.append(f"Endings: {ended}")
    if without := result.get("episodes_without_run_python"):
        lines.append(f"{without} episodes had no run_python, because their service cannot confine Python")
    if result["environment_errors"]:
        lines.append(f"Left out: {result['environment_errors']} lost to our own errors ({result['first_error']})")
    if result["corrupted"]:
        lines.append(f"Left out: {result['corrupted']} corrupted, on which the sampler and the trainer disagree")
    if result["environment_errors"] or result["corrupted"]:
        lines.append("The same command plays those again.")
    return "\n".join([*lines, ""])


def describe_world_model(result: Record) -> str:
    return "\n".join([*_world_model(result), f"Stored in {result['path']}"])


def _pass_table(result: Record) -> list[str]:
    named, has_kinds = [], len(result["families"]) <= FEW_FAMILIES
    for family, rates in result["families"].items():
        named.append((CATALOG.family_label(family), rates))
        named += [(f"  {kind}", own) for kind, own in rates["kinds"].items() if has_kinds]
    rows = [["", "instances", *(f"pass@{k}" for k in result["pass_at_k"])]]
    for name, rates in [*named, ("all", result)]:
        rows.append([name, str(rates["instances"]), *map(_interval, rates["pass_at_k"].values())])
    return aligned(rows) + ([] if has_kinds else ["--json gives each kind too."])


def _world_model(result: Record) -> list[str]:
    if (score := result["world_model"]) is None:
        by_api = result["conditions"]["agent.context_tokens"] is None
        why = "an API gives no log-probabilities of tool output" if by_api else "eval.world_model is false"
        return [f"No world-model score: {why}."]
    title = f"World-model score on {score['episodes']} held-out episodes (set {score['digest']})"
    if score["windowed"]:
        title += f", {score['windowed']} of them in windows of {score['context_tokens']} tokens"
    rows = [["", "tokens", "nats a token", "bits per byte"]]
    for part in PARTS:
        own, units = score[part], ("nats_per_token", "bits_per_byte")
        rows.append([part, str(own["tokens"]), *(bracketed(own[u], own[f"{u}_low"], own[f"{u}_high"]) for u in units)])
    return [title, *aligned(rows), ""]


def _interval(rate: Record) -> str:
    return "-" if rate["value"] is None else bracketed(rate["value"], rate["low"], rate["high"])
