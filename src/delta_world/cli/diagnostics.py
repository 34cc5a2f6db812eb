"""The commands that check a machine, a sampler or its rollouts."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from delta_world.cli.options import (
    JSON,
    PRESET,
    SETTINGS,
    START,
    TASKSET,
    command,
    flags_from,
    json_option,
    option,
    out_option,
    paths_option,
    settings_from,
)
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress, one_line


@command(
    out_option("DIR", "where the run would go (default: here)", default=Path()),
    PRESET,
    TASKSET,
    START,
    *SETTINGS,
    json_option("print one JSON object a check"),
)
def doctor_command(arguments: Namespace, progress: Progress) -> int:
    """Check this machine and rehearse a run, as `train` does before it spends anything."""
    from delta_world.preflight.doctor import doctor

    settings = settings_from(arguments, flags_from(arguments, {"start": "train.start"}), arguments.out)
    work = doctor(settings, arguments.out, progress)
    return run_until_stopped(work, "The checks did not finish.")


@command(
    out_option("DIR", "the diagnosis's folder", required=True),
    PRESET,
    TASKSET,
    START,
    option("--steps", type=int, default=4, metavar="N", help="steps in each row (default: 4)"),
    option(
        "--row",
        action="append",
        dest="rows",
        metavar="ROW",
        help="a study row, 1 to 7, or one such as eager=false,prefill_chunk=4096; may be repeated (default: all seven)",
    ),
    option("--at-once", type=int, default=1, metavar="N", help="rows that run together, each on its GPUs"),
    *SETTINGS,
    JSON,
)
def diagnose_command(arguments: Namespace, progress: Progress) -> int:
    """Find the sampler setting that corrupts rollouts, and the fastest that does not. The same command resumes."""
    from delta_world.preflight.diagnose import diagnose
    from delta_world.preflight.diagnose.verdict import STUDY_ROWS, parse_row

    if min(arguments.steps, arguments.at_once) < 1:
        raise UserError("--steps and --at-once must be 1 or more.")
    settings = settings_from(arguments, flags_from(arguments, {"start": "train.start"}), arguments.out)
    rows = [parse_row(text) for text in arguments.rows] if arguments.rows else STUDY_ROWS
    work = diagnose(settings, arguments.out, progress, rows=rows, steps=arguments.steps, at_once=arguments.at_once)
    return run_until_stopped(work, "The same command resumes the diagnosis.")


@command(
    paths_option(
        "files", "FILE", "JSON lines, plain or as .gz, .bz2, .xz or .zst; a run folder; or NeMo RL's log folder"
    ),
    json_option("print one JSON object a file"),
)
def inspect_command(arguments: Namespace, progress: Progress) -> None:
    """Find corrupted rollouts in dump files, ours or NeMo RL's, and show where each one turned."""
    from delta_world.monitoring.dumps import find_dumps, inspect_dump

    dumps = [dump for path in arguments.files for dump in find_dumps(path)]
    totals = dict.fromkeys(("rollouts", "scored", "corrupted", "corrupted_after_tool_result"), 0)
    errors = []
    for dump in dumps:
        try:
            result = inspect_dump(dump)
        except UserError as error:  # One bad file, such as the one being written, must not hide the others.
            errors.append(str(error))
            continue
        progress.record(result, "\n".join(map(one_line, _lines(result))))
        totals = {key: total + result[key] for key, total in totals.items()}
    if (read := len(dumps) - len(errors)) > 1 and not arguments.json:
        progress.line(f"In all {read} files: {_counts(totals)}")
    if errors:
        raise UserError(" ".join(errors[:3]) + (f" And {len(errors) - 3} more files." if errors[3:] else ""))


def _counts(result: Record) -> str:
    rollouts, scored, corrupted = result["rollouts"], result["scored"], result["corrupted"]
    if not scored:
        return f"{rollouts} rollouts, none with the trainer's log-probabilities, so there is nothing to compare"
    text = f"{rollouts} rollouts{f' ({scored} scored)' if scored < rollouts else ''}, {corrupted} corrupted"
    if corrupted:
        text += f" ({corrupted / scored:.1%}), {result['corrupted_after_tool_result']} right after a tool result"
    return text


def _lines(result: Record) -> Iterator[str]:
    metrics = (
        f"; KL error {result['gen_kl_error']:.2g}, worst ratio {result['max_seq_mult_prob_error']:.4g},"
        f" largest gap {result['max_logprob_gap']:.2g} nats"
        if result["scored"]
        else ""
    )
    yield f"{result['file']}: {_counts(result)}{metrics}"
    if result["masked"]:
        yield f"  These metrics count the {result['masked']} that NeMo RL masked out of its loss."
    for bad in result["corrupted_rollouts"]:
        task = f" ({bad['task']})" if bad["task"] else ""
        sampler, trainer = (_logprob(bad[key]) for key in ("sampler_logprob", "trainer_logprob"))
        yield (
            f"  line {bad['line']}{task}: turned at token {bad['position']},"
            f" {bad['tokens_into_turn']} tokens into turn {bad['turn']},"
            f" {'right' if bad['after_tool_result'] else 'not right'} after a tool result"
            f" (sampler {sampler}, trainer {trainer})"
        )
        yield from (f"    {key:<6} {bad[key]!r}" for key in ("before", "text") if bad[key])
    if unlisted := result["corrupted"] - len(result["corrupted_rollouts"]):
        yield f"  and {unlisted} more"


def _logprob(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"
