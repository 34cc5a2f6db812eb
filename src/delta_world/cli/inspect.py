"""Find corrupted rollouts in dump files, ours or NeMo RL's, and show where each one turned."""

import argparse
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.terminal import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="JSON lines, plain or as .gz, .bz2, .xz or .zst; a run folder; or NeMo RL's log folder",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a file")


def run(arguments: argparse.Namespace) -> None:
    from delta_world.monitoring.dumps import find_dumps, inspect_dump

    if isinstance(sys.stdout, io.TextIOWrapper):  # Garbage is in any alphabet, whatever the terminal's is.
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = Progress(as_json=arguments.json)
    dumps = [dump for path in arguments.files for dump in find_dumps(expand_home(path))]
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
