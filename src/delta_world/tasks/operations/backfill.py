"""Replace one period of a partitioned table with the approved extract that corrects it.

- `emptied`: one day has no rows any more, so overwriting only the delivered partitions keeps its old ones.
- `stray`: the extract also has rows of other dates.
- `reshaped`: it has the columns in another order, and money in another unit.
- `moved`: some of its rows are in the table under a date outside the period.
- `withdrawn`: three extracts cover the period, and the latest approval was taken back.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Described, Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: the source has corrected its data for {first} to {last}. Please backfill {table}.",
    "hey, the numbers from {first} to {last} were bad and we got a corrected extract. can you get it into {table}?",
    "[NOTICE] restatement_ready: target={table} from={first} to={last}. Runbook action: apply the correction.",
    "Finance cannot close the month while {table} has the old figures for {first} through {last}. Put the new ones in.",
    "Dear data team, our export was faulty between {first} and {last}. We have sent it again; kindly update {table}.",
    "So the upstream bug is finally fixed, it only took three meetings, and they re-exported {first} to {last}. Which "
    "means that {table} is still wrong for those days. Could you sort it out?",
    "backfill {table}, {first} to {last}, from the corrected extract",
    "Change request. Object: {table}. Period: {first} to {last}. Wanted: the restated data in place of the old.",
    "Morning! The corrections for {first} to {last} have landed. Mind swapping them into {table}?",
    "Audit accepts only the restated records for {first} to {last}, and {table} still shows the originals. Fix that.",
    "Last step of the incident: reload {first} to {last} in {table} with what the source sent afterwards.",
    "Handing over from the night shift: I did not get to the correction of {table}. It runs from {first} to {last}.",
)
_RULES = (
    "For those dates, both included, the table must hold just the rows of their approved extract (see {reviews}), in "
    "the table's own units. Ignore extract rows of other dates. Other dates stay as they are, except that an id may "
    "occur only once: the corrected row wins. Leave reports alone.",
    "Use the period's extract that stands approved in {reviews}. Its rows within the period (inclusive) replace all "
    "of that period, converted to the table's units; its other rows are not wanted. Outside the period, remove only "
    "old rows whose id the period now has. Reports are rebuilt separately.",
    "Only an extract whose approval holds in {reviews} counts, and only its rows from the first date to the last. The "
    "period must end with those rows and no others, in the units of the target. If one of their ids is stored under "
    "another date, that old row goes; all else stays, reports too.",
)
_PER_EURO = {"Value in euro cents": 100, "Value in thousandths of a euro": 1000}
_REVIEW_COLUMNS = (
    Column("extract_table", "STRING", "Where the extract is stored"),
    Column("covers_from", "DATE"),
    Column("covers_to", "DATE"),
    Column("decision", "STRING", "The latest one on an extract stands"),
    Column("decided_at", "TIMESTAMP"),
)


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    length = lake.draw.integer(2, 3)
    start = lake.draw.integer(1, len(lake.days) - length - 1)
    period, plural = lake.days[start : start + length], lake.domain.facts.plural
    stem = lake.draw.choice(["fix", "resend", "restated"])
    facts, draw = lake.facts(nightly=1, partitioned_by=("day",)), lake.hidden.branch(" ".join(causes))
    outside = draw.shuffled(row for row in facts.rows if row["day"] not in period)

    right = _corrected(lake, draw, period)
    if "emptied" in causes:
        empty = draw.choice(period)
        right = [row for row in right if row["day"] != empty]
    if "moved" in causes:
        for _ in range(draw.integer(2, 3)):
            beside = draw.choice(right)
            right.append(outside.pop() | {"day": beside["day"], "time": beside["time"]})
    strays = []
    if "stray" in causes:
        strays = [row | {"amount": row["amount"] + 1} for row in outside[:3]] + lake.new_facts(2, outside[0]["day"])

    def extract(handle: str, number: int, rows: list[Values]) -> Draft:
        columns = dict(facts.columns)
        if "reshaped" in causes:
            swapped, unit = {"party": "item", "item": "party"}, draw.choice(list(_PER_EURO))
            columns = {swapped.get(role, role): columns[swapped.get(role, role)] for role in columns}
            columns["amount"] = replace(columns["amount"], type="BIGINT", comment=unit)
            rows = [row | {"amount": int(row["amount"] * _PER_EURO[unit])} for row in rows]
        name = lake.name("raw", f"{plural}_{stem}_{number}")
        table = lake.draft(handle, name, f"Corrected extract of {plural}, as received", columns)
        table.commit("create", rows, job="receive_extract")
        return table

    if "withdrawn" in causes:
        other = (period, _corrected(lake, draw, period), ["approved", "withdrawn"])
        refused = (period, _corrected(lake, draw, period), [draw.choice(["rejected", "on hold"])])
    else:
        other = (lake.days[:1], [row for row in facts.rows if row["day"] == lake.days[0]], ["approved"])
        refused = (lake.days[-1:], _corrected(lake, draw, lake.days[-1:]), ["rejected"])
    received = [("approved", (period, right + strays, ["approved"])), ("other", other)]
    received = received if "withdrawn" in causes else received[::-1]
    received.insert(draw.integer(0, 2), ("refused", refused))
    log = []
    for number, (handle, (days, rows, decisions)) in zip(sorted(draw.sample(range(10, 99), 3)), received, strict=True):
        about = {"extract_table": extract(handle, number, rows).name, "covers_from": days[0], "covers_to": days[-1]}
        log += [about | {"decision": decision, "decided_at": lake.tick()} for decision in decisions]
    name = lake.name("raw", lake.draw.choice(["extract_reviews", "restatement_log", "correction_signoffs"]))
    comment = "Extract reviews, where the latest decision on each stands"
    reviews = lake.draft("reviews", name, comment, {column.name: column for column in _REVIEW_COLUMNS})
    reviews.commit("create", log, job="review_extracts")

    def verify(state: FinalState, answer: str | None) -> str:
        require_rows(state, facts, outside + right)
        return "The period has the approved extract's rows, and each id is there once."

    stated = {"table": lake.mention(facts), "reviews": lake.mention(reviews)}
    stated |= {"first": str(period[0]), "last": str(period[-1])}
    return Problem(stated, {facts.name: MayChange(rows=True)}, verify, [(facts, outside + right)])


def _corrected(lake: Lakehouse, draw: Draw, days: Sequence[date]) -> list[Values]:
    """These days' rows with one gone, three changed and a few added."""
    _, *rows = draw.shuffled(row for row in lake.fact_rows if row["day"] in days)
    rows[:3] = [row | {"amount": row["amount"] + draw.integer(1, 40)} for row in rows[:3]]
    return sorted(rows + lake.new_facts(draw.integer(1, 3), draw.choice(days)), key=lambda row: row["key"])


def solve(engineer: Engineer) -> Script:
    first, last = engineer.stated["first"], engineer.stated["last"]
    facts = yield from engineer.describe(engineer.stated["table"])
    reviews = yield from engineer.find(engineer.stated["reviews"])
    log = yield from engineer.query(f"SELECT * FROM {reviews} ORDER BY decided_at")
    standing = {name: decision for name, start, end, decision, _ in log if (start, end) == (first, last)}
    extract = yield from engineer.describe(next(name for name in standing if standing[name] == "approved"))

    columns, amount = "*", facts["amount"]
    if per_euro := _PER_EURO.get(extract.comments[amount]):
        euros = f"CAST({amount} / {per_euro} AS {facts.types[amount].upper()}) AS {amount}"
        columns = ", ".join(euros if name == amount else name for name in facts.types)
    route = engineer.draw.choice([_look_and_write, _look_and_write, _write_and_check])
    yield from route(engineer, facts, extract, f"SELECT {columns} FROM {extract}", f"BETWEEN '{first}' AND '{last}'")
    yield from engineer.submit()


def _look_and_write(engineer: Engineer, facts: Described, extract: Described, source: str, period: str) -> Steps[None]:
    key, day = facts["key"], facts["day"]
    days = yield from engineer.query(
        f"SELECT e.{day}, count(*) AS delivered, count_if(t.{day} != e.{day}) AS redated"
        f" FROM {extract} e LEFT JOIN {facts} t ON t.{key} = e.{key} GROUP BY 1"
    )
    if any(not engineer.stated["first"] <= own <= engineer.stated["last"] for own, _, _ in days):
        source += f" WHERE {day} {period}"
    if any(redated != "0" for _, _, redated in days) or not engineer.draw.integer(0, 3):
        yield from engineer.run(
            f"MERGE INTO {facts} t USING ({source}) s ON t.{key} = s.{key} WHEN MATCHED THEN UPDATE SET *"
            f" WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND t.{day} {period} THEN DELETE"
        )
    else:
        yield from engineer.run(f"INSERT INTO {facts} REPLACE WHERE {day} {period} {source}")


def _write_and_check(engineer: Engineer, facts: Described, extract: Described, source: str, period: str) -> Steps[None]:
    key, day = facts["key"], facts["day"]
    write = f"INSERT INTO {facts} REPLACE WHERE {day} {period} {source}"
    if (yield from engineer.attempt(write)):
        yield from engineer.query(f"SELECT {day}, count(*) FROM {extract} GROUP BY {day}")
        yield from engineer.run(f"{write} WHERE {day} {period}")
    if twice := (yield from engineer.query(f"SELECT {key} FROM {facts} GROUP BY {key} HAVING count(*) > 1")):
        keys = ", ".join(row[0] for row in twice)
        yield from engineer.run(f"DELETE FROM {facts} WHERE {key} IN ({keys}) AND {day} NOT {period}")


FAMILY = Operation(
    name="backfill",
    title="Replace one period from a corrected extract",
    causes={"emptied": 1, "stray": 1, "reshaped": 1, "moved": 1, "withdrawn": 2},
    combinations=[("stray", "moved"), ("emptied", "reshaped"), ("withdrawn", "stray")],
    unseen_combinations=[("withdrawn", "reshaped", "moved"), ("emptied", "stray", "moved"), ("stray", "reshaped")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"replace_period": r"(?i)\bREPLACE\s*WHERE\b|\bNOT\s*MATCHED\s*BY\s*SOURCE"},
    plant=plant,
    solve=solve,
).family()
