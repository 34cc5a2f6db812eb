"""Undo one job's bad write, and keep what was written after it."""

from collections.abc import Callable
from decimal import Decimal

from delta_world.tasks.engineer import Described, Engineer, Logged, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_named, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState

_REQUESTS = (
    "Ticket: the job {job} ran in production by mistake and wrote to {table}. Please take back what it did.",
    "hey, someone ran {job} on prod and it touched {table}. other jobs have run since. can you undo just that one?",
    "[ALERT] unapproved_write: job={job} target={table}. Runbook action: revert the job's changes.",
    "The figures in {table} have been off since {job} ran. That job should never have run. Reverse it.",
    "Incident follow-up: {job} was a test that pointed at the wrong catalog. Remove its effects from {table}.",
    "Could you roll {job} back? It was meant for a sandbox and hit {table}, and people have kept working since.",
    "We need {table} cleaned of whatever {job} did to it. Nobody remembers what that script does.",
    "Severity 2. Summary: bad run of {job}. Affected: {table}. Wanted: that run undone.",
    "Morning! Bad news: {job} went out with a bug and ran on {table}. Mind backing it out before the reports go?",
    "Audit found that {job} had no approval to write to {table}. Its changes have to go.",
    "pls revert {job} in {table}, it ran by accident",
    "Change request: back out the run of {job}. The object concerned is {table}.",
)
_RULES = (
    "The table must end as if that job had never run, with every other job's writes kept. Where a later job set a "
    "value, that value stands, unless the row is one that the bad job added. If the job wrote to other tables too, "
    "undo it there as well. If it has been undone already, change nothing and submit only the name of the job that "
    "undid it.",
    "Keep all that other jobs wrote, before or after; a value that one of them set later wins. Rows that it added "
    "go in any case. Undo the job in every table that it wrote to. Should someone have reverted it already, leave "
    "everything alone and answer with just the name of their job.",
    "Only that job's effects may go, from this table and from any other that it changed. Later writes by others "
    "survive, also where they overwrote its values, but no row that it inserted does. In case its effects are already "
    "gone, make no change, and give as your answer nothing but the job that removed them.",
)
_JOBS = ("adhoc_fix", "cleanup_v2", "migrate_tmp", "patch_rows", "sync_test", "recalc", "tidy_up", "hotfix")


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    bad, *others = (f"{name}_{lake.draw.integer(10, 99)}" for name in lake.draw.sample(_JOBS, 5))
    facts, parties, draw = lake.facts(nightly=1), lake.parties(), lake.hidden
    right, right_parties = {row["key"]: row for row in facts.rows}, parties.rows
    deleted, scaled, spared = draw.sample(lake.domain.regions, 3)

    def change(where: Callable[[Values], bool], values: Values, predicate: str, job: str) -> None:
        """Another job's update, which is to stay."""
        for row in filter(where, facts.rows):
            right.get(row["key"], {}).update(values)
        facts.update(where, lambda _: values, predicate, job=job)

    def correct(region: str, job: str) -> None:
        keys = [row["key"] for row in facts.rows if row["region"] == region and row["key"] in right][:2]
        amount = Decimal(draw.integer(401, 499))
        change(lambda row: row["key"] in keys, {"amount": amount}, f"{facts['key']} IN ({str(keys)[1:-1]})", job)

    if draw.integer(0, 1):
        correct(spared, others[0])
    before = facts.rows
    if "deleted" in causes or "undone" in causes:
        facts.delete(lambda row: row["region"] == deleted, f"{facts['region']} = '{deleted}'", job=bad)
    if "updated" in causes or "spread" in causes:
        factor, predicate = draw.choice([0, 10, 100]), f"{facts['region']} = '{scaled}'"
        facts.update(lambda r: r["region"] == scaled, lambda r: {"amount": r["amount"] * factor}, predicate, job=bad)
    if "inserted" in causes:
        facts.append(lake.new_facts(draw.integer(3, 6)), job=bad)
    if "spread" in causes:
        tier = draw.choice(right_parties)["tier"]
        parties.delete(lambda row: row["tier"] == tier, f"{parties['tier']} = '{tier}'", job=bad)
        newcomer = lake.party(draw.integer(400, 499))
        parties.append([newcomer], job=f"load_{lake.domain.parties.plural}")
        right_parties.append(newcomer)

    def load() -> None:
        rows = lake.new_facts(draw.integer(4, 8), lake.days[-1])
        facts.append(rows, job=others[1])
        right.update({row["key"]: row for row in rows})

    def advance() -> None:
        new = draw.choice(lake.domain.statuses)
        where = f"{facts['region']} = '{scaled}' AND {facts['status']} != '{new}'"
        change(lambda row: row["region"] == scaled and row["status"] != new, {"status": new}, where, others[2])

    def give_back() -> None:
        facts.append([row for row in before if row["region"] == deleted], job=others[3])

    last = give_back if "undone" in causes else lambda: correct(scaled, others[3])
    for later in draw.shuffled([load, advance, last]):
        later()

    def verify(state: FinalState, answer: str | None) -> str:
        if "undone" in causes:
            require_named(answer, [others[3]], others)
            return f"{others[3]} had undone {bad}, and nothing was changed."
        require_rows(state, facts, right.values())
        require_rows(state, parties, right_parties)
        return f"What {bad} wrote is gone, and the other jobs' writes are kept."

    changed: list[Draft] = [] if "undone" in causes else [facts, parties]
    stated, goal = {"job": bad, "table": lake.mention(facts)}, [(facts, [*right.values()]), (parties, right_parties)]
    return Problem(stated, {table.name: MayChange(rows=True) for table in changed}, verify, goal)


def solve(engineer: Engineer) -> Script:
    facts = yield from engineer.describe(engineer.stated["table"])
    answer = yield from _undo(engineer, facts, (yield from engineer.history(facts)))
    if answer is None:
        for other in (yield from engineer.tables()):
            history = (yield from engineer.history(other.name)) if other.comment.startswith("Current") else []
            if any(commit.job == engineer.stated["job"] for commit in history):
                yield from _undo(engineer, (yield from engineer.describe(other.name)), history)
    yield from engineer.submit(answer or "done")


def _undo(engineer: Engineer, table: Described, history: list[Logged]) -> Steps[str | None]:
    """Gives the job that had done it already, if one had."""
    key = table["key"]
    for commit in reversed([commit for commit in history if commit.job == engineer.stated["job"]]):
        before, after = (f"{table} VERSION AS OF {version}" for version in (commit.version - 1, commit.version))
        if commit.operation == "DELETE":
            lost = f"{before} b LEFT ANTI JOIN {after} a ON a.{key} = b.{key}"
            back = f"SELECT count(*) FROM {lost} LEFT SEMI JOIN {table} t ON t.{key} = b.{key}"
            if (yield from engineer.value(back)) == "0":
                yield from engineer.run(f"INSERT INTO {table} SELECT b.* FROM {lost}")
                continue
            for later in history[commit.version + 1 :]:
                then = back.replace(f"{table} t", f"{table} VERSION AS OF {later.version} t")
                if later.operation == "WRITE" and (yield from engineer.value(then)) != "0":
                    return later.job
        elif commit.operation == "WRITE":
            added = f"SELECT {key} FROM {after} EXCEPT SELECT {key} FROM {before}"
            yield from engineer.run(
                f"MERGE INTO {table} t USING ({added}) s ON t.{key} = s.{key} WHEN MATCHED THEN DELETE"
            )
        else:
            about = (
                f"SELECT operationParameters.predicate FROM (DESCRIBE HISTORY {table}) WHERE version = {commit.version}"
            )
            yield from engineer.query(about)
            amount = table["amount"]
            pairs = f"SELECT {key}, b.{amount} AS good, a.{amount} AS bad FROM {before} b JOIN {after} a USING ({key})"
            yield from engineer.run(
                f"MERGE INTO {table} t USING ({pairs} WHERE a.{amount} != b.{amount}) s ON t.{key} = s.{key}"
                f" WHEN MATCHED AND t.{amount} = s.bad THEN UPDATE SET {amount} = s.good"
            )
    return None


FAMILY = Operation(
    name="undo_write",
    title="Undo one job's write and keep later ones",
    causes={"deleted": 1, "updated": 1, "inserted": 1, "undone": 1, "spread": 2},
    combinations=[("deleted", "updated"), ("updated", "inserted")],
    unseen_combinations=[("deleted", "inserted"), ("deleted", "updated", "inserted")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"history": r"(?i)\bDESC(RIBE)?\s+HISTORY\b|\.history\(", "time_travel": r"(?i)\bAS\s+OF\b|AsOf|@v\d"},
    plant=plant,
    solve=solve,
).family()
