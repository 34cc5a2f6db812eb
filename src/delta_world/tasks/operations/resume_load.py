"""Finish a load that died, so that each staged batch is in the table once and marked in the control table.

Some batches always wait, and another job has always edited loaded rows, so loading everything afresh is wrong.

- `stopped`: it died between two batches.
- `partial`: a batch is half written.
- `unmarked`: a batch was written, but not marked.
- `skipped`: a batch is marked, but Delta skipped its write, as its `txnVersion` had been used.
- `pruned`: a marked batch is short because another job deleted rows, which must not come back.
- `revised`: the sender has sent a batch again. With another cause, it is the batch that this one concerns.
"""

from datetime import timedelta

from delta_world.tasks.checks import require
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: the job {job} died while loading {table}. Please finish the load by hand.",
    "hey, {job} crashed halfway and i don't dare just rerun it. can you get the rest into {table}?",
    "[ALERT] run_incomplete: job={job} target={table} retries=exhausted. Runbook action: complete the run manually.",
    "Yesterday's figures in {table} are incomplete, because {job} never finished. Bring the load to its end.",
    "Dear data team, the cluster was lost while {job} was writing to {table}. Kindly complete what it began.",
    "So {job} fell over, somebody restarted it, it fell over again, and now nobody can tell me what made it into "
    "{table} and what did not. Could you finish it properly?",
    "{job} died mid-run, pls finish loading {table}",
    "Severity 2. Summary: {job} aborted. Affected: {table}. Wanted: the load completed, with nothing doubled.",
    "Morning! {job} timed out, so part of the data never reached {table}. Mind taking it from there?",
    "Billing is blocked until the interrupted run of {job} is complete in {table}. Please see to it.",
    "Incident follow-up: we stopped {job} during the outage. What it still owes to {table} has to go in.",
    "Handing over from the night shift: {job} is down and will not be fixed today. Its load of {table} is unfinished.",
)
_RULES = (
    "Every batch in {staging} must end up loaded exactly once, in its latest revision only, and have the finished "
    "state in {control}; change only the state there. What other jobs edited or deleted stays so. The job writes "
    "with its name as txnAppId and the batch number as txnVersion, and its future batches must not be skipped.",
    "The source is {staging}, where a batch's highest revision replaces earlier ones whole. Each batch goes in once, "
    "but keep other jobs' edits and deletions. In {control}, set each batch's state, and nothing else, to that of the "
    "finished ones. The job's txnAppId is its name and its txnVersion the batch number: do not use up future numbers.",
    "Wanted: each batch of {staging} in the table once, as last revised, without undoing any update or delete by "
    "another job; and in {control} all states, no other column, showing finished. Later batches have to get through "
    "when the job writes them (txnAppId: its name, txnVersion: the batch number).",
)
_BATCH, _REVISION = "Load batch", "Rises when the batch is sent again"
_CONTROL_COLUMNS = (
    Column("state", "STRING", "Set by the job before and after it writes the batch"),
    Column("source_file", "STRING"),
    Column("sent_via", "STRING"),
    Column("first_seen_on", "DATE"),
)


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    plural, day = lake.domain.facts.plural, lake.days[-1] + timedelta(days=1)
    job = lake.draw.choice(["ingest_{}", "{}_loader", "nightly_{}"]).format(plural)
    waiting, running, done = lake.draw.choice(
        [("pending", "running", "done"), ("new", "loading", "loaded"), ("queued", "started", "complete")]
    )
    lake.fact_columns["batch"] = Column(lake.draw.choice(["batch_no", "batch_id", "load_no"]), "INT", _BATCH)
    lake.fact_columns["revision"] = Column(lake.draw.choice(["revision", "batch_rev"]), "INT", _REVISION)
    draw = lake.hidden.branch(" ".join(causes))
    first = draw.integer(110, 960)
    numbers = range(first, first + draw.integer(5, 6))
    batches = {n: lake.new_facts(draw.integer(5, 9), day, batch=n, revision=1) for n in numbers}
    edited, middle, current = first, first + draw.integer(1, 2), first + 3
    states = {n: done if n < current else waiting for n in numbers}

    old = [row | {"batch": first - (day - row["day"]).days, "revision": 1} for row in lake.fact_rows]
    facts = lake.facts(old, nightly=0)
    lake.now = lake.night_after(day)
    name = lake.name("raw", lake.draw.choice(["{}_staging", "stg_{}", "{}_inbox"]).format(plural))
    staging = lake.draft("staging", name, f"Staged {plural}, as sent", facts.columns)
    staging.commit("create", [row for rows in batches.values() for row in rows], job="receive_batches")

    skipped = middle if "skipped" in causes else None
    for n in (n for n in range(first, current) if n != skipped):
        facts.append(batches[n], job=job, transaction=(job, n + (n + 1 == skipped)))
    if interrupted := "partial" in causes or "unmarked" in causes:
        written = draw.integer(2, 4) if "partial" in causes else None
        facts.append(batches[current][:written], job=job, transaction=(job, current))
        states[current] = running
    if "revised" in causes:
        revised = current if interrupted else middle
        _, *rows = batches[revised]
        rows[:2] = [row | {"amount": row["amount"] + draw.integer(1, 40)} for row in rows[:2]]
        batches[revised] = [row | {"revision": 2} for row in rows + lake.new_facts(1, day, batch=revised)]
        staging.append(batches[revised], job="receive_batches")

    def among(rows: list[Values]) -> str:
        return f"{facts['key']} IN ({', '.join(str(row['key']) for row in rows)})"

    fixed, gone = batches[edited][:2], batches[edited][2 : draw.integer(3, 4)]
    change = {"quantity": draw.integer(10, 12)}
    facts.update(lambda row: row in fixed, lambda _: change, among(fixed), job="support_corrections")
    if "pruned" in causes:
        facts.delete(lambda row: row in gone, among(gone), job=draw.choice(["remove_test_rows", "fraud_cleanup"]))
    batches[edited] = [row for row in facts.rows if row["batch"] == edited]

    name = lake.name("raw", lake.draw.choice(["load_control", "batch_status", "etl_batches"]))
    columns = {"batch": facts.columns["batch"]} | {column.name: column for column in _CONTROL_COLUMNS}
    control = lake.draft("control", name, "Batch states, kept by the load job", columns)
    about = {"sent_via": draw.choice(["sftp", "api"]), "first_seen_on": day + timedelta(days=1)}
    marks = [about | {"batch": n, "state": state, "source_file": f"{plural}_{n}.json"} for n, state in states.items()]
    control.commit("create", marks, job=job)
    loaded = old + [row for rows in batches.values() for row in rows]
    marked = [row | {"state": done} for row in marks]

    def verify(state: FinalState, answer: str | None) -> str:
        require_rows(state, facts, loaded)
        require_rows(state, control, marked)
        used = facts_of(state, facts).transactions.get(job, first)
        require(used <= numbers[-1], f"{job} has used txnVersion {used}, so its next batch would be skipped.")
        return "Each batch is loaded once and marked, and the next one will get through."

    stated = {"job": job, "table": lake.mention(facts), "staging": lake.mention(staging)}
    stated["control"] = lake.mention(control)
    goal = [(facts, loaded), (control, marked)]
    return Problem(stated, {table.name: MayChange(rows=True) for table, _ in goal}, verify, goal)


def solve(engineer: Engineer) -> Script:
    facts = yield from engineer.describe(engineer.stated["table"])
    named = {comment: name for name, comment in facts.comments.items()}
    key, batch, revision = facts["key"], named[_BATCH], named[_REVISION]
    staging = yield from engineer.find(engineer.stated["staging"])
    control = yield from engineer.find(engineer.stated["control"])
    states = {row[0]: row[1] for row in (yield from engineer.query(f"SELECT * FROM {control}"))}
    first = min(states, key=int)
    done = states[first]

    def counts(source: str) -> Steps[dict[str, tuple[int, int]]]:
        """Each batch's latest revision, and how many rows that has."""
        rows = yield from engineer.query(
            f"SELECT {batch}, {revision}, count(*) FROM {source} GROUP BY {batch}, {revision}"
        )
        return {number: (int(own), int(count)) for number, own, count in sorted(rows)}

    staged = yield from counts(staging)
    loaded = yield from counts(f"{facts} WHERE {batch} >= {first}")
    stale = [n for n in loaded if loaded[n][0] < staged[n][0]]
    if any(states[n] == done and n not in stale and loaded.get(n) != staged[n] for n in staged):
        for commit in (yield from engineer.history(facts)):
            if commit.operation == "DELETE":
                loaded = yield from counts(f"{facts} VERSION AS OF {commit.version - 1} WHERE {batch} >= {first}")

    for n in (n for n in staged if staged[n][0] > 1):
        rows = f"SELECT * FROM {staging} WHERE {batch} = {n} AND {revision} = {staged[n][0]}"
        yield from engineer.run(f"INSERT INTO {facts} {f'REPLACE WHERE {batch} = {n} ' * (n in stale)}{rows}")
    owed = [n for n in staged if staged[n][0] == 1 and loaded.get(n) != staged[n]]
    among = f"{batch} IN ({', '.join(owed)})"
    rows = f"SELECT * FROM {staging} WHERE {among}"
    merge = f"MERGE INTO {facts} t USING ({rows}) s ON t.{key} = s.{key} WHEN NOT MATCHED THEN INSERT *"
    insert = f"INSERT INTO {facts} {f'REPLACE WHERE {among} ' * any(n in loaded for n in owed)}{rows}"
    yield from engineer.run(engineer.draw.choice([merge, insert]))
    unmarked = ", ".join(n for n in states if states[n] != done)
    yield from engineer.run(f"UPDATE {control} SET state = '{done}' WHERE {batch} IN ({unmarked})")
    yield from engineer.submit()


FAMILY = Operation(
    name="resume_load",
    title="Finish a half-done load exactly once",
    causes={"stopped": 1, "partial": 1, "unmarked": 1, "skipped": 1, "pruned": 1, "revised": 2},
    combinations=[("partial", "skipped"), ("unmarked", "revised"), ("partial", "pruned")],
    unseen_combinations=[("skipped", "pruned", "unmarked"), ("partial", "revised", "pruned"), ("skipped", "revised")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "count_batches": r"(?is)\bcount\s*\(.*\bGROUP\s+BY\b|\.groupBy\(",
        "write_once": r"(?i)\bREPLACE\s*WHERE\b|\bWHEN\s*NOT\s*MATCHED|\bANTI\s+JOIN\b",
    },
    plant=plant,
    solve=solve,
).family()
