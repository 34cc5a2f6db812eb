"""How metrics are written for a person, and what `delta-world eval` prints."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent, wrap

from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.environment import CATALOG
from delta_world.evaluation.behavior import METRICS, turns_of
from delta_world.evaluation.stored import PARTS
from delta_world.monitoring.dumps import message_text

FEW_FAMILIES = 6
"""With more, text for a person leaves out what it would say of each, which the records still hold."""
UNKNOWN = "unknown"
_COLUMNS = {
    "mean_reward": ("mean reward", "{:.3f}"),
    "turns": ("turns", "{:.1f}"),
    "input_tokens": ("tokens in", "{:,.0f}"),
    "output_tokens": ("tokens out", "{:,.0f}"),
    "dollars": ("cost", "${:.4f}"),
    "malformed_call_share": ("malformed", "{:.1%}"),
    "tool_error_share": ("tool errors", "{:.1%}"),
    "cut_off_turn_share": ("cut off", "{:.1%}"),
    "damage_share": ("damage", "{:.1%}"),
}
COLUMNS_LEGEND = (
    "Turns, tokens and cost are means an episode. Malformed calls and tool errors are shares of calls, cut off is a"
    " share of turns, and damage of episodes."
)
_WIDTH = 120
_SPEAKERS = {"user": "Task", "assistant": "Model", "tool": "Result"}


def bracketed(value: float, low: float, high: float) -> str:
    return f"{value:.3f} [{low:.3f}, {high:.3f}]"


def listed(names: Iterable[object]) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def behavior_columns(results: Iterable[Record]) -> dict[str, str]:
    """Each metric's heading. The mean reward is left out where it only repeats pass@1."""
    is_partial = any(own.get("mean_reward") and own["mean_reward"] > own["pass_at_1"] + 1e-9 for own in results)
    return {key: name for key, (name, _) in _COLUMNS.items() if is_partial or key != "mean_reward"}


def behavior_cell(metrics: Record, key: str) -> str:
    """What is above 0 is never rounded to it."""
    if (value := metrics.get(key)) is None:
        return UNKNOWN
    text = _COLUMNS[key][1].format(value)
    return f"<{'1'.join(text.rsplit('0', 1))}" if value and text == _COLUMNS[key][1].format(0) else text


def family_lines(result: Record) -> list[Record]:
    """Exactly one for each family. What holds for all of them is in each."""
    score = result["world_model"]
    overall = ("pass_at_1", "low", "high", "instances", "pass_at_k", *METRICS, "failures")
    shared = {
        "split": result["conditions"]["split"],
        "step": result["step"],
        "overall": {key: result[key] for key in overall},
        "world_model": score and {key: score[key] for key in ("digest", "episodes", *PARTS)},
        "path": result["path"],
        "rollouts": str(rollouts_of(result)),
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
        *_behavior_table(result),
        "",
        *_failure_lines(result),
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


def rollouts_of(result: Record) -> Path:
    return Path(result["path"]).parent / result["rollouts"]


def describe_episodes(rollouts: Sequence[Rollout]) -> str:
    """Of one task: the transcript of the first that failed, or else of the first, and then each one's verdict."""
    kept = [rollout for rollout in rollouts if rollout.kept]
    shown = next((rollout for rollout in kept if rollout.reward != 1), kept[0])
    lines = [f"Sample {[own is shown for own in rollouts].index(True) + 1} of {shown.task} ({shown.kind})", ""]
    for message in (message for message in shown.messages if message["role"] != "system"):
        lines += [f"{_SPEAKERS[message['role']]}:", indent(message_text(message), "    ")]
    lines.append("")
    for number, own in enumerate(rollouts, 1):
        outcome = f"reward {own.reward:g}{', damage' * bool(own.damage)}" if own.kept else "left out"
        reason = " ".join(own.reason.split())
        lines.append(f"Sample {number}: {outcome}, {turns_of(own)} turn(s), ending {own.ending}. {reason}")
    return "\n".join([*lines, ""])


def _behavior_table(result: Record) -> list[str]:
    named = [*((CATALOG.family_label(family), own) for family, own in result["families"].items()), ("all", result)]
    columns = behavior_columns([result])
    known = {key: name for key, name in columns.items() if result[key] is not None}
    rows = [["", *known.values()], *([name, *(behavior_cell(own, key) for key in known)] for name, own in named)]
    unknown = [name for key, name in columns.items() if key not in known]
    why = " A cost needs an API model and its prices." * ("dollars" not in known)
    return [*aligned(rows), *wrap(COLUMNS_LEGEND + (f" Unknown: {listed(unknown)}.{why}" if unknown else ""), _WIDTH)]


def _failure_lines(result: Record) -> list[str]:
    most, rows = 3 if len(result["families"]) <= FEW_FAMILIES else 1, []
    for family, own in result["families"].items():
        failed = sum(i["kept"] - i["passed"] for i in result["by_instance"] if i["family"] == family)
        for number, failure in enumerate(own["failures"][:most]):
            label = "" if number else CATALOG.family_label(family)
            rows.append([label, f"{failure['episodes']} of {failed}", failure["reason"]])
    lines = [line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…" for line in aligned(rows)]
    title = "The commonest reasons for failing" if most > 1 else "The commonest reason for failing (--json gives five)"
    return [title, *lines, ""] if rows else []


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
