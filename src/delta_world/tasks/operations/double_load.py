"""Find out why a day's count is too high, and take out what was loaded twice. Some look-alike rows are real.

- `retried`: a batch was appended twice.
- `resent`: a batch came again under a new number, with new ids.
- `overlap`: a later batch has part of an earlier one, with corrections and new rows.
- `genuine`: a second batch of the same size has other rows, so nothing is to change.
- `upstream`: the surplus is also in the landing table, from which the next load would bring it back.
"""

from datetime import timedelta
from typing import NamedTuple

from delta_world.tasks.engineer import Described, Engineer, Steps
from delta_world.tasks.lakehouse import Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_named, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: the row count for {day} in {table} is far above the usual. Please find out why and put it right.",
    "hey, {day} looks way too big in {table}. did something get counted twice? can you check and fix",
    "[ALERT] volume_anomaly: target={table} business_date={day} direction=high. Investigate and repair.",
    "Finance does not believe the volume that {table} shows for {day}. Make sure nothing is counted twice.",
    "Dear data team, our dashboard has a spike on {day} that nobody can explain. It reads {table}. Kindly correct it.",
    "I was about to tell everyone that {day} was our best day ever, and then I thought, hang on, we have been here "
    "before. Could you go through {table} and clean up whatever should not be there?",
    "{day} count too high in {table}, pls fix",
    "Severity 3. Affected: {table}. Symptom: too many rows dated {day}. Wanted: true counts.",
    "Morning! The weekly review tripped over {day}: there are far more rows in {table} than we expected. Have a look?",
    "Audit sampled {day} in {table} and suspects overstatement. Remove any surplus.",
    "Before we invoice from {table}: the total for {day} seems inflated. Please get it right.",
    "Handing over from the night shift: the volume check on {table} failed for {day}, and I ran out of time.",
)
_RULES = (
    "Keep one row per id, that of the latest batch. A batch that only repeats an earlier one under new ids must go; "
    "other look-alike rows are real. If a table that feeds this one has the surplus too, remove just that there as "
    "well. Leave reports alone. If there is no surplus, change nothing and submit only the number of the late batch "
    "that caused the rise.",
    "Where rows share an id, one stays, from the newest batch. Where a whole batch is a copy with new ids, the "
    "original stays. Rows that merely look alike are real. Clean any upstream table in the same way, or the next load "
    "undoes your work; reports rebuild themselves. Should all rows be real, touch nothing and answer with just the "
    "number of the additional batch.",
    "Surplus means: all but one row of an id (the last batch wins), and any batch that is an earlier one again with "
    "other ids. Nothing else is, however similar. It has to go from this table and from any that it is loaded from, "
    "but not from reports. In case you find none, make no change, and give as your answer nothing but the number of "
    "the batch that came on top.",
)
_BATCH = "Load batch; a later one has a higher number"
_LANDING = "Open batches"


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    day, plural = lake.draw.choice(lake.days[-2:]), lake.domain.facts.plural
    lake.fact_columns["batch"] = Column(lake.draw.choice(["batch_no", "batch_id", "load_no"]), "INT", _BATCH)
    draw = lake.hidden.branch(" ".join(causes))
    first = draw.integer(110, 960)
    numbers = iter(range(first, first + 20))

    def with_new_id(row: Values) -> Values:
        return row | {"key": lake.new_facts(1)[0]["key"]}

    def batch(rows: list[Values]) -> list[Values]:
        number = next(numbers)
        return [row | {"batch": number} for row in rows]

    right: list[Values] = []
    for own in lake.days:
        rows = [row for row in lake.fact_rows if row["day"] == own]
        right += batch(rows + [with_new_id(row) for row in rows[-draw.integer(1, 2) :]])
    facts, job = lake.facts(right), f"load_{plural}"
    original = doubled = [row for row in right if row["day"] == day]
    if "resent" in causes:
        facts.append(batch([with_new_id(row) for row in original]), job=job)
    if "overlap" in causes:
        again = original[draw.integer(2, 3) :]
        right = [row for row in right if row not in again]
        again[:2] = [row | {"amount": row["amount"] + draw.integer(1, 40)} for row in again[:2]]
        doubled = batch(again + lake.new_facts(draw.integer(1, 3), day))
        facts.append(doubled, job=job)
        right += doubled
    if "retried" in causes or set(causes) == {"upstream"}:
        facts.append(doubled, job=job)
    if "genuine" in causes:
        facts.append(batch(lake.new_facts(len(original), day)), job=job)
    late = facts.rows[-1]["batch"]

    # A later load, so that no RESTORE is enough.
    today = lake.days[-1] + timedelta(days=1)
    open_days = (day if "upstream" in causes else next(own for own in lake.days[-2:] if own != day), today)
    newest = batch(lake.new_facts(len(original) - draw.integer(0, 2), today))
    landed = [row for row in facts.rows + newest if row["day"] in open_days]
    predicate = f"{facts['batch']} IN ({', '.join(map(str, sorted({row['batch'] for row in landed})))})"
    facts.commit("overwrite", facts.rows + newest, predicate=predicate, time=lake.night_after(today), job=job)
    right += newest
    name = lake.name("raw", lake.draw.choice(["{}_landing", "incoming_{}", "{}_inbox"]).format(plural))
    comment = f"{_LANDING} of {plural}, which each load copies over their earlier rows in {facts}"
    landing = lake.draft("landing", name, comment, facts.columns)
    landing.commit("create", landed, time=lake.night_after(today) - timedelta(minutes=30), job="receive_batches")
    lake.days, lake.fact_rows = [*lake.days, today], facts.rows
    right_landed = [row for row in right if row["day"] in open_days]

    def verify(state: FinalState, answer: str | None) -> str:
        if "genuine" in causes:
            require_named(answer, [late], {row["batch"] for row in facts.rows})
            return f"The rows of batch {late} are real, and nothing was changed."
        require_rows(state, facts, right)
        require_rows(state, landing, right_landed)
        return "The surplus is gone and cannot come back, and every real row is kept."

    changed = [] if "genuine" in causes else [facts, landing]
    stated = {"table": lake.mention(facts), "day": str(day)}
    goal = [(facts, right), (landing, right_landed)]
    return Problem(stated, {table.name: MayChange(rows=True) for table in changed}, verify, goal)


class _Batch(NamedTuple):
    rows: int
    ids: int


def solve(engineer: Engineer) -> Script:
    facts = yield from engineer.describe(engineer.stated["table"])
    batch = next(name for name, comment in facts.comments.items() if comment == _BATCH)
    key, batches = facts["key"], (yield from _batches(engineer, facts, facts.name, batch))
    fixes = []  # With `{table}` for the table to mend.
    if len(batches) > 1:
        alike = " AND ".join(f"a.{facts[role]} = b.{facts[role]}" for role in ("time", "party", "item"))
        pairs = yield from engineer.query(
            f"SELECT a.{batch} AS earlier, b.{batch} AS later, count(DISTINCT b.{key}) AS alike,"
            f" count_if(a.{key} = b.{key}) AS same_id FROM {facts} a JOIN {facts} b ON a.{batch} < b.{batch}"
            f" AND {alike} WHERE a.{facts['day']} = '{engineer.stated['day']}' GROUP BY 1, 2"
        )
        for earlier, later, count, same_id in pairs:
            if same_id != "0":
                fixes.append(
                    f"MERGE INTO {{table}} t USING (SELECT DISTINCT {key} FROM {{table}} WHERE {batch} = {later}) s"
                    f" ON t.{key} = s.{key} AND t.{batch} = {earlier} WHEN MATCHED THEN DELETE"
                )
            elif int(count) == batches[earlier].ids == batches[later].ids:
                fixes.append(f"DELETE FROM {{table}} WHERE {batch} = {later}")
    for number in (number for number, own in batches.items() if own.rows > own.ids):
        rows, rank = (
            f"FROM {{table}} WHERE {batch} = {number}",
            f"row_number() OVER (PARTITION BY {key} ORDER BY {key})",
        )
        ways = [
            f"SELECT * {rows} QUALIFY {rank} = 1",
            f"SELECT * EXCEPT (n) FROM (SELECT *, {rank} AS n {rows}) WHERE n = 1",
        ]
        if not any("map<" in kind for kind in facts.types.values()):
            ways.append(f"SELECT DISTINCT * {rows}")
        fixes.append(f"INSERT INTO {{table}} REPLACE WHERE {batch} = {number} {engineer.draw.choice(ways)}")
    if not fixes:
        yield from engineer.submit(max(batches, key=int))
        return

    for fix in fixes:
        yield from engineer.run(fix.format(table=facts))
    landing = next(own.name for own in (yield from engineer.tables()) if own.comment.startswith(_LANDING))
    if (yield from _batches(engineer, facts, landing, batch)) == batches:
        for fix in fixes:
            yield from engineer.run(fix.format(table=landing))
    yield from engineer.submit()


def _batches(engineer: Engineer, facts: Described, table: str, batch: str) -> Steps[dict[str, _Batch]]:
    """Look at every batch, and give those of the day in question."""
    rows = yield from engineer.query(
        f"SELECT {facts['day']}, {batch}, count(*) AS n, count(DISTINCT {facts['key']}) AS ids FROM {table}"
        f" GROUP BY {facts['day']}, {batch}"
    )
    return {number: _Batch(int(n), int(ids)) for day, number, n, ids in rows if day == engineer.stated["day"]}


FAMILY = Operation(
    name="double_load",
    title="Take out what was loaded twice",
    causes={"retried": 1, "resent": 1, "overlap": 1, "genuine": 1, "upstream": 2},
    combinations=[("retried", "resent"), ("upstream", "overlap"), ("retried", "overlap")],
    unseen_combinations=[("resent", "overlap"), ("upstream", "resent", "retried"), ("upstream", "overlap", "retried")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "count_ids": r"(?i)\bcount\s*\(\s*DISTINCT\b|countDistinct|\bHAVING\s+count\b",
        "one_copy": r"(?i)\brow_number\b|\bSELECT\s+DISTINCT\s+\*|drop_?Duplicates|\.distinct\(",
    },
    plant=plant,
    solve=solve,
).family()
