"""What `delta-world eval` has stored in a run, for the models that the run still has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record
from delta_world.core.run_folder import RunFolder
from delta_world.environment import CATALOG
from delta_world.evaluation.integrity import check_results
from delta_world.evaluation.stored import PARTS, WORLD_MODEL, find_evaluation
from delta_world.evaluation.text import bracketed
from delta_world.report.markup import Html, table, tag


def read_results(folder: RunFolder) -> Iterator[tuple[str, Record]]:
    """Each after its split, or after `world-model`. A damaged one is left out: it must not cost a run its report."""
    scores = {}
    for split in CATALOG.SPLITS:
        for step, path in folder.by_step(f"evals/{split}"):
            with suppress(UserError, OSError):
                check_results(folder, split, step)
                found = find_evaluation(folder.path, split, step)
                # In place of a result whose model is gone, it may find the training loop's own.
                if found and found.rollouts != folder.evaluation_rollouts(step):
                    scores[step] = found.world_model
                    yield split, read_record(path)
    yield from ((WORLD_MODEL, score) for _, score in sorted(scores.items()) if score)


def section(results: Sequence[tuple[str, str, Record]], *, several: bool) -> Html:
    """From each result's run, subject and record."""
    played = [result for result in results if result[1] != WORLD_MODEL]
    families = sorted({family for _, _, record in played for family in record["families"]})
    rates = [
        [run, split, record["step"] or "S0", f"{record['instances']} × {record['conditions']['samples']}"]
        + [_figure(own, "pass_at_1", "") for own in (record, *map(record["families"].get, families))]
        for run, split, record in played
    ]
    scores = [
        [run, record["step"] or "S0"]
        + [_figure(record[part], unit, f"{unit}_") for unit in ("nats_per_token", "bits_per_byte") for part in PARTS]
        for run, subject, record in results
        if subject == WORLD_MODEL
    ]
    units = [f"{part}, {unit}" for unit in ("nats a token", "bits a byte") for part in PARTS]
    tables = {
        "Pass@1": (["run", "split", "step", "instances × samples", "all", *families], rates),
        "World-model score (lower is better)": (["run", "step", *units], scores),
    }
    first = 0 if several else 1
    cards = (
        tag("div", tag("h3", title), table(header[first:], (row[first:] for row in rows)), class_="card")
        for title, (header, rows) in tables.items()
        if rows
    )
    about = tag("p", "Stored by ", tag("code", "delta-world eval"), ". Brackets hold 95% intervals.")
    return tag("section", tag("h2", "Evaluations"), about, cards, id="evaluations")


def _figure(record: Record | None, key: str, prefix: str) -> str | None:
    return bracketed(record[key], record[f"{prefix}low"], record[f"{prefix}high"]) if record else None
