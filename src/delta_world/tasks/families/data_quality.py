"""Family E: answer a question about a table with duplicates, NULLs, dirty spellings and decoy columns."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from delta_world.core.environment import Script
from delta_world.tasks.checks import Unmet, require
from delta_world.tasks.draw import Draw
from delta_world.tasks.script import run_sql, submit
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column, Commit, Fixture, Table


class _Question(NamedTuple):
    asks_for: str
    rest: str
    form: str
    query: str


_QUESTIONS = {
    "count": _Question(
        "the number of records",
        "whose {label} is '{value}' and whose {measure} is not NULL",
        "the number alone, in digits",
        "SELECT count({measure}) AS answer FROM clean WHERE cleaned = '{value}'",
    ),
    "total": _Question(
        "the sum",
        "of {measure} over the records whose {label} is not '{value}', including those where it is NULL "
        "(a NULL adds nothing to a sum)",
        "the number alone, in digits",
        "SELECT sum({measure}) AS answer FROM clean WHERE cleaned IS DISTINCT FROM '{value}'",
    ),
    "top": _Question(
        "the value",
        "of {label}, other than NULL, whose records have the largest sum of {measure} (a NULL adds nothing to a sum)",
        "that value alone",
        "SELECT cleaned AS answer FROM clean WHERE cleaned IS NOT NULL "
        "GROUP BY cleaned ORDER BY sum({measure}) DESC LIMIT 1",
    ),
}

_WORDINGS = (
    "{table} is messy. Rows with the same {key} are copies of one record, which counts once; they differ at most in "
    "spelling. Text values are equal if they match after trimming spaces and ignoring case. Find {asks_for} <rest>. "
    "Submit <form>.",
    "In {table}, what is {asks_for} <rest>? Letter case and surrounding spaces in text mean nothing. Some records were "
    "loaded more than once, perhaps spelled differently but otherwise alike, so count each {key} once. Answer by "
    "submitting <form>.",
)


class _Record(NamedTuple):
    key: int
    label: str | None
    old_label: str | None
    measure: int | None
    old_measure: int | None


@dataclass(frozen=True)
class _Reading:
    """A way to read the table. The default is the prompt's, and each flag falls into one trap."""

    counts_copies: bool = False
    keeps_spellings: bool = False
    mistakes_nulls: bool = False
    decoy_label: bool = False
    decoy_measure: bool = False


_TRAPS = [_Reading(**{flag: True}) for flag in vars(_Reading())]
_SPELLINGS = (str.upper, str.title, " {}".format, "{} ".format, lambda value: f" {value.title()} ")


def generate(draw: Draw, kind: str, hard: bool) -> Instance:
    # A guess must seldom be right: `top` has many values to choose from, and `count` few, so that its errors are large.
    values = draw.names("value", {"count": 3, "total": 5, "top": 7}[kind])
    size = draw.integer(400, 800) if hard else draw.integer(80, 240)
    null_share, dirty_share = (0.2, draw.integer(31, 44) / 100) if hard else (0.1, draw.integer(10, 20) / 100)
    while True:
        records = _records(draw, values, size, null_share, dirty_share)
        if kind == "top":
            records = _close_race(draw, records)
        expected, *ties = _answers(kind, values[0], records, _Reading())
        # In both orders, because which copy of a record is kept decides which spelling is seen.
        trapped = (_answers(kind, values[0], rows, trap) for trap in _TRAPS for rows in (records, records[::-1]))
        if not ties and all(expected not in answers for answers in trapped):
            break

    key, label, measure = draw.key_name(), draw.name("label"), draw.name("measure")
    columns = (Column(key, "INT"), Column(label, "STRING"), Column(f"{label}_old", "STRING"))
    numbers = (Column(measure, "INT"), Column(f"{measure}_old", "INT"))
    table = Table(draw.table_name(), columns + numbers, (Commit("create", tuple(records)),))
    question = _QUESTIONS[kind]
    wording = draw.choice(_WORDINGS).replace("<rest>", question.rest).replace("<form>", question.form)
    stated = {"table": table.name, "key": key, "label": label, "measure": measure, "asks_for": question.asks_for}
    if "{value}" in wording:
        stated["value"] = values[0]
    return Instance(wording, stated, Fixture((table,)), partial(verify, expected), may_change={})


def _records(draw: Draw, values: list[str], size: int, null_share: float, dirty_share: float) -> list[_Record]:
    count = size - size // 5

    def holes() -> set[int]:
        return set(draw.sample(range(count), round(count * null_share)))

    no_label, no_measure, no_old_measure = holes(), holes(), holes()
    records = []
    for key in range(count):
        # Records with no label weigh more, so that NULL would come top if it were taken for a value.
        label, most = (None, 299) if key in no_label else (draw.choice(values), 99)
        measure = None if key in no_measure else draw.integer(1, most)
        old_measure = None if key in no_old_measure else draw.integer(1, most)
        records.append(_Record(key + 1, label, draw.choice(values), measure, old_measure))
    records = draw.shuffled(records + [draw.choice(records) for _ in range(size - count)])

    labelled = [(index, record.label) for index, record in enumerate(records) if record.label is not None]
    for index, clean in draw.sample(labelled, round(len(labelled) * dirty_share)):
        records[index] = records[index]._replace(label=draw.choice(_SPELLINGS)(clean))
    return records


def _close_race(draw: Draw, records: list[_Record]) -> list[_Record]:
    """Scale the measures until the labels' sums are 1 apart.

    Any mistake then moves a sum by more than that, so the ranking that it gives says nothing of the right one.
    """
    by_label: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for record in records:
        if record.label is not None and record.measure is not None:
            by_label[record.label.strip().lower()][record.key] = record.measure
    mean = sum(sum(own.values()) for own in by_label.values()) // len(by_label)
    scaled: dict[int, int] = {}
    for lead, own in enumerate(draw.shuffled(by_label.values())):
        total = sum(own.values())
        shares = {key: measure * mean // total for key, measure in own.items()}
        shares[next(iter(shares))] += mean + lead - sum(shares.values())
        scaled |= shares
    return [record._replace(measure=scaled.get(record.key, record.measure)) for record in records]


def _answers(kind: str, value: str, records: list[_Record], reading: _Reading) -> list[int] | list[str]:
    """What a reading gives: one answer, or several on a tie."""
    if not reading.counts_copies:
        records = list({record.key: record for record in records}.values())
    labels = [record.old_label if reading.decoy_label else record.label for record in records]
    if not reading.keeps_spellings:
        labels = [label and label.strip().lower() for label in labels]
    measures = [record.old_measure if reading.decoy_measure else record.measure for record in records]
    pairs = list(zip(labels, measures, strict=True))
    if kind == "count":
        return [sum(label == value and (measure is not None or reading.mistakes_nulls) for label, measure in pairs)]

    sums: Counter[str | None] = Counter()
    for label, measure in pairs:
        sums[label] += measure or 0
    keeps_null_label = (kind == "total") != reading.mistakes_nulls
    if not keeps_null_label:
        del sums[None]
    if kind == "total":
        return [sums.total() - sums[value]]
    return [str(label).strip().lower() for label, total in sums.items() if total == max(sums.values())]


def verify(expected: int | str, state: FinalState, answer: str | None) -> str:
    if answer is None:
        raise Unmet("No answer was submitted.")
    given = answer.strip().strip("'\"`‘’“”").strip()
    right = given.lower() == expected if isinstance(expected, str) else _is_close(given, expected)
    require(right, f"The answer is {expected}, not {given[:80]!r}.")
    return f"The answer is {expected}, as submitted."


def _is_close(text: str, number: int) -> bool:
    try:
        return abs(float(text) - number) <= 1e-6
    except ValueError:
        return False


def solve(stated: Stated) -> Script:
    question = next(question for question in _QUESTIONS.values() if question.asks_for == stated["asks_for"])
    yield from run_sql(
        "CREATE TEMP VIEW clean AS SELECT DISTINCT {key}, lower(trim({label})) AS cleaned, {measure} "
        "FROM {table}".format_map(stated)
    )
    [[answer]] = yield from run_sql(question.query.format_map(stated))
    yield from submit(answer)


FAMILY = Family(
    letter="E",
    kinds=tuple(_QUESTIONS),
    habits={
        "drop_copies": r"(?i)\bDISTINCT\b(?!\s+FROM\b)|\brow_number\(|drop_?duplicates",
        "clean_spelling": r"(?i)\b(trim|strip)\s*\(",
    },
    generate=generate,
    solve=solve,
    title="Answer a question about dirty data",
)
