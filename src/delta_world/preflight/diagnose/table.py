"""A diagnosis as text for a person, and as records for a program."""

from dataclasses import asdict

from delta_world.core.formats import Record
from delta_world.preflight.diagnose.verdict import STUDY_ROWS, Diagnosis, Result, Row, Verdict

_COLUMNS = "{:>3}  {:<7}  {:>6}  {:<13}  {:>9}  {:>5}  {:>12}  {:>9}  {:>11}  {:>9}  {}"
HEADER = _COLUMNS.format(
    *("row", "caching", "chunk", "CUDA graphs", "corrupted", "share", "95% interval"),
    *("bad steps", "largest gap", "step time", "verdict"),
)


def describe(row: Row) -> str:
    graphs = "eager mode" if row.eager else f"CUDA graphs {row.graphs.replace('_', ' ')}"
    return f"{graphs}, prefix caching {'on' if row.prefix_caching else 'off'}, prefill chunks of {row.prefill_chunk}"


def row_record(verdict: Verdict) -> Record:
    result = verdict.result
    return {
        "row": result.number,
        **asdict(result.row),
        "steps": len(result.steps),
        "corrupt_steps": result.corrupt_steps,
        "rollouts": result.rollouts,
        "corrupted": result.corrupted,
        **dict(zip(("low", "high"), result.interval, strict=True)),
        "max_logprob_gap": max((step.largest_gap for step in result.steps), default=None),
        "step_s": result.step_s if result.steps else None,
        "verdict": verdict.verdict,
        "reason": verdict.reason,
        "failure": result.failure,
        "steps_to_settle": verdict.steps_to_settle,
    }


def row_line(record: Record) -> str:
    cells = ["-"] * 6
    if record["rollouts"]:
        cells = [
            f"{record['corrupted']}/{record['rollouts']}",
            f"{record['corrupted'] / record['rollouts']:.0%}",
            f"{record['low']:.0%}-{record['high']:.0%}",
            f"{record['corrupt_steps']}/{record['steps']}",
            f"{record['max_logprob_gap']:.2g}",
            f"{record['step_s']:.1f}s",
        ]
    caching = "on" if record["prefix_caching"] else "off"
    graphs = "off (eager)" if record["graphs"] == "off" else record["graphs"]
    return _COLUMNS.format(record["row"], caching, record["prefill_chunk"], graphs, *cells, record["verdict"])


def conclusion_record(diagnosis: Diagnosis) -> Record:
    best = diagnosis.recommended
    settings = best and {f"sampler.{key}": value for key, value in best.row.sampler.items()}
    return {"causes": diagnosis.causes, "recommended": best and best.number, "settings": settings}


def conclusion(diagnosis: Diagnosis) -> str:
    lines = []
    for verdict in diagnosis.verdicts:
        number = verdict.result.number
        if verdict.result.failure:
            lines.append(f"Row {number} crashed: {verdict.result.failure}")
        if verdict.verdict == "inconclusive":
            more = f"To settle it, run the same command with --row {_argument(verdict.result)}"
            lines.append(f"Row {number} is inconclusive: {verdict.reason}. {more} --steps {verdict.steps_to_settle}.")
    return "\n".join([*lines, _cause(diagnosis), _recommendation(diagnosis.recommended)])


def _cause(diagnosis: Diagnosis) -> str:
    if not any(verdict.verdict == "corrupt" for verdict in diagnosis.verdicts):
        return "No rollout was corrupted. Rare corruption can still show in a long run, where the guard watches for it."
    if not diagnosis.causes:
        return "The corrupt rows share no setting, so no one of these settings is the cause."
    if len(diagnosis.causes) == 1:
        return f"The corruption follows {diagnosis.causes[0]}."
    return f"Every corrupt row has {' and '.join(diagnosis.causes)}. These rows cannot tell which is the cause."


def _recommendation(best: Result | None) -> str:
    if best is None:
        return "No row is clean, so none is recommended."
    options = " ".join(f"--set {override}" for override in best.row.overrides)
    return f"Recommended: row {best.number}, the fastest that is clean: {describe(best.row)}.\n  {options}"


def _argument(result: Result) -> str:
    if result.row in STUDY_ROWS:
        return str(result.number)
    return ",".join(override.removeprefix("sampler.") for override in result.row.overrides)
