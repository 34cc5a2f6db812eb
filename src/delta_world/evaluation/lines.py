"""How an evaluation is shown: a table for a person, and a line a family for a program."""

from delta_world.core.formats import Record
from delta_world.evaluation.stored import PARTS
from delta_world.evaluation.text import aligned, bracketed

_OVERALL = ("pass_at_1", "low", "high", "instances", "pass_at_k")


def family_lines(result: Record) -> list[Record]:
    """Exactly one for each family. What holds for all of them is in each."""
    score = result["world_model"]
    shared = {
        "split": result["conditions"]["split"],
        "step": result["step"],
        "overall": {key: result[key] for key in _OVERALL},
        "world_model": score and {key: score[key] for key in ("digest", "episodes", *PARTS)},
        "path": result["path"],
    }
    return [{"family": family, **figures, **shared} for family, figures in result["families"].items()]


def describe_passes(result: Record) -> str:
    alike = result["conditions"]
    size = f"{alike['per_family']} instance(s) a family, {alike['samples']} sample(s) each"
    turns = f"at most {alike['agent.max_turns']} turns of {alike['agent.max_new_tokens']} tokens"
    turns += ", with thinking" * alike.get("agent.thinking", False)
    lines = [f"{size}; temperature {alike['agent.temperature']}, {turns}; 95% intervals", "", *_pass_table(result), ""]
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
    named = []
    for family, figures in result["families"].items():
        named += [(family, figures), *((f"  {kind}", own) for kind, own in figures["kinds"].items())]
    rows = [["", "instances", *(f"pass@{k}" for k in result["pass_at_k"])]]
    for name, figures in [*named, ("all", result)]:
        rows.append([name, str(figures["instances"]), *map(_interval, figures["pass_at_k"].values())])
    return aligned(rows)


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
