"""Free the space that a table's old versions take, and keep what is still needed.

`free`: nothing is in the way. `retention`: the table is set to keep removed files for decades. `clone`: another
table is a shallow clone of an old version. `archive`: an old version is under a hold, which a copy satisfies.
`hold`: one is under a hold that no copy satisfies, so nothing may change. With `clone`, that hold is on the clone.
"""

import re
from datetime import timedelta

from delta_world.tasks.checks import as_damage, require
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import (
    Causes,
    Operation,
    Problem,
    facts_of,
    require_named,
    require_not_rewritten,
    require_rows,
)
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: {table} takes several times the space of its rows. Please free what its old versions use.",
    "hey, finance is on at us about the storage bill. can you clear out the old versions of {table}?",
    "[ALERT] storage_quota: most bytes under {table} belong to no current version. Runbook action: reclaim them.",
    "Nobody has ever cleaned up after the rewrites of {table}. Get the space back, without breaking anything.",
    "Subject: cost review\nSuperseded files of {table} came top of the list. Kindly have them removed.",
    "Could you slim down {table}? The rows are fine, it's the history that we keep paying for.",
    "So the bucket is nearly full again, and from what I can see it's mostly leftovers in {table}. I didn't dare "
    "touch them myself, since who knows what relies on them. Over to you.",
    "Severity 3. Summary: dead files pile up. Affected: {table}. Wanted: their space released.",
    "Morning! It's spring cleaning week, and {table} is yours. Mind throwing out the files of its past versions?",
    "Capacity planning asks us to stop storing outdated versions of {table}. See to it, please.",
    "pls free the disk space eaten by old versions of {table}",
    "Change request: reclaim storage from history. The object concerned is {table}.",
)
_RULES = (
    "Delete the files that only versions older than {days} days need. If the table is set to keep them longer, set "
    "that to {days} days; if not, leave its settings. Other tables' current rows must stay readable: rewrite one, in "
    "place, only if it needs those files, and then its history may go. Obey the register of holds. If the cleanup "
    "would break an active hold that allows no copy, change nothing and submit only that hold's reference.",
    "Versions that were replaced over {days} days ago must lose their files. A longer retention on the table is to "
    "become {days} days; a shorter or default one stays. Any table that depends on those files must keep its rows, "
    "though not its history. Rewrite no other, and drop none. Active holds in our register bind you. Should the "
    "cleanup make one impossible to meet, leave everything alone and answer with just its reference.",
    "We keep {days} days of history: older files go, and the table's own retention is lowered to exactly that if it "
    "is longer, and otherwise not touched. Another table may be rewritten in place, and lose its history, only where "
    "its rows would else become unreadable. Check the holds register. Where an active hold cannot survive the "
    "cleanup, even by a copy that it allows, make no change and give nothing but its reference as your answer.",
)
_RETENTION = "delta.deletedFileRetentionDuration"
_HOURS = {"week": 168, "day": 24, "hour": 1, "minute": 1 / 60, "second": 1 / 3600}
_COPIES = ("training", "sandbox", "snapshot", "baseline", "qa", "frozen")
_HOLD_COLUMNS = (
    Column("reference", "STRING", "Names the hold"),
    Column("table_name", "STRING", "The table under hold"),
    Column("held_version", "INT", "This version of it must stay readable"),
    Column("state", "STRING", "active, or released: binds no more"),
    Column("copy_to", "STRING", "If set, it is enough to put that version's rows in this table. NULL allows no copy"),
    Column("reason", "STRING"),
)


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    days, draw, plural = lake.draw.choice([10, 14, 21, 30]), lake.hidden, lake.domain.facts.plural
    kept = draw.choice([20000, 25000, 36500] if "retention" in causes else [None, 7, 8])
    facts = lake.facts(nightly=1, properties={_RETENTION: f"interval {kept} days"} if kept else {})
    for region in draw.sample(sorted({row["region"] for row in facts.rows}), 2):
        _reprice(lake, facts, region)
    copies = draw.shuffled(lake.draw.sample(_COPIES, 2))
    copy = _copy(lake, "copy", copies[0], cloned="clone" in causes)
    other = _copy(lake, "other", copies[1], cloned=False)
    lake.now += timedelta(days=2)
    rewritten = facts.commit("optimize", facts.rows, job="maintenance")
    facts.append(lake.new_facts(4, lake.days[-1]), job=f"load_{plural}")
    name = lake.name("reports", lake.draw.choice(["{}_evidence", "held_{}", "{}_vault"]).format(plural))
    archive = lake.table("archive", name, f"For {plural} that a hold wants preserved", facts.columns, [])

    version = draw.integer(0, rewritten - 1)
    held = (copy, 0) if "clone" in causes and "hold" in causes else (facts, version)
    state = "active" if "hold" in causes or "archive" in causes else "released"
    holds = _register(
        lake,
        (*held, state, archive if "archive" in causes else None),
        (facts, draw.integer(0, rewritten - 1), "released", draw.choice([archive, None])),
        (draw.choice([other, lake.parties()]), 0, "active", None),
    )

    def verify(state: FinalState, answer: str | None) -> str:
        if "hold" in causes:
            require_named(answer, [holds[0]["reference"]], [hold["reference"] for hold in holds])
        for table in (own for own in (facts, copy, other, archive) if own.name not in may_change):
            require_not_rewritten(state, table)
        if "hold" in causes:
            return f"{holds[0]['reference']} stands in the way, and nothing was changed."
        found = facts_of(state, facts)
        with as_damage():
            recent = found.commits[rewritten : facts.table().version + 1]
            require(all(commit.readable for commit in recent), f"{facts} has lost versions of the last {days} days.")
        left = [str(commit.version) for commit in found.commits[:rewritten] if commit.readable]
        require(not left, f"These old versions of {facts} still have their files: {', '.join(left)}.")
        if "retention" in causes:
            right = _hours(found.properties.get(_RETENTION, "")) == 24 * days
            require(right, f"The retention of {facts} is not {days} days.")
        if "archive" in causes:
            with as_damage():  # That version's files are gone by now.
                require_rows(state, archive, facts.versions[version])
        return "The old versions' files are gone, and what is still needed is kept."

    may_change = {facts.name: MayChange(history=True, properties=(_RETENTION,) * ("retention" in causes))}
    may_change |= {copy.name: MayChange(history=True)} if "clone" in causes else {}
    may_change |= {archive.name: MayChange(rows=True, history=True)} if "archive" in causes else {}
    may_change = {} if "hold" in causes else may_change
    return Problem({"table": lake.mention(facts), "days": str(days)}, may_change, verify)


def _reprice(lake: Lakehouse, facts: Draft, region: str) -> None:
    rise, predicate = lake.hidden.integer(1, 5), f"{facts['region']} = '{region}'"
    facts.update(
        lambda row: row["region"] == region,
        lambda row: {"amount": row["amount"] + rise},
        predicate,
        job="reprice",
        files=2,
    )


def _copy(lake: Lakehouse, handle: str, purpose: str, *, cloned: bool) -> Draft:
    facts, plural = lake.tables["facts"], lake.domain.facts.plural
    version = lake.hidden.integer(1, facts.version)
    name, comment = lake.name("reports", f"{plural}_{purpose}"), f"Copy of the {plural}, as they once were"
    table = lake.draft(handle, name, comment, facts.columns)
    source = (facts.name, version) if cloned else None
    table.commit("clone" if cloned else "create", facts.versions[version], source=source, job=f"make_{purpose}")
    return table


def _register(lake: Lakehouse, *holds: tuple[Draft, int, str, Draft | None]) -> list[Values]:
    draw, columns = lake.hidden, {column.name: column for column in _HOLD_COLUMNS}
    rows: list[Values] = []
    for number, (table, version, state, copy) in zip(draw.sample(range(100, 999), len(holds)), holds, strict=True):
        reason = draw.choice(["tax audit", "lawsuit", "regulator", "year end"])
        cells = (f"LH-{number}", table.name, version, state, copy and copy.name, reason)
        rows.append(dict(zip(columns, cells, strict=True)))
    name = lake.name("core", lake.draw.choice(["legal_holds", "retention_holds", "hold_register"]))
    lake.table("holds", name, "Register of holds on table versions", columns, draw.shuffled(rows))
    return rows


def _hours(interval: str) -> float:
    parts = re.findall(rf"(\d+)\W*({'|'.join(_HOURS)})", interval.lower())
    return sum(int(count) * _HOURS[unit] for count, unit in parts)


def solve(engineer: Engineer) -> Script:
    listing, days = (yield from engineer.tables()), int(engineer.stated["days"])
    table = yield from engineer.find(engineer.stated["table"])
    register = next(own.name for own in listing if own.comment.startswith("Register of"))
    if engineer.draw.integer(0, 1):
        yield from engineer.describe(register)
    holds = [row for row in (yield from engineer.query(f"SELECT * FROM {register}")) if row[3] == "active"]
    clones = yield from _clones(engineer, table, [own.name for own in listing if own.comment.startswith("Copy")])
    holds = [hold for hold in holds if hold[1] in (table, *clones)]
    if holds:
        yield from engineer.history(table)
    if blocking := [hold[0] for hold in holds if hold[4] == "NULL"]:
        yield from engineer.submit(blocking[0])
        return
    for _, held, version, _, archive, _ in holds:
        yield from engineer.run(f"INSERT INTO {archive} SELECT * FROM {held} VERSION AS OF {version}")
    for clone in clones:
        yield from engineer.run(f"INSERT OVERWRITE {clone} SELECT * FROM {clone}")
    if _hours((yield from engineer.properties(table)).get(_RETENTION, "")) > 24 * days:
        yield from engineer.run(f"ALTER TABLE {table} SET TBLPROPERTIES ('{_RETENTION}' = 'interval {days} days')")
    yield from engineer.run(f"VACUUM {table}")
    yield from engineer.submit()


def _clones(engineer: Engineer, table: str, copies: list[str]) -> Steps[list[str]]:
    """Those of the copies that read the table's files."""
    columns = "version, operation, operationParameters.source, operationParameters.sourceVersion"
    clones = []
    for copy in copies:
        history = yield from engineer.query(f"SELECT {columns} FROM (DESCRIBE HISTORY {copy})")
        clones += [copy] if any(row[1:3] == ["CLONE", table] for row in history) else []
    return clones


FAMILY = Operation(
    name="free_storage",
    title="Free the space of old versions, and keep what is needed",
    causes={"free": 1, "retention": 1, "clone": 2, "archive": 2, "hold": 2},
    combinations=[("retention", "clone"), ("clone", "hold"), ("retention", "archive")],
    unseen_combinations=[("clone", "archive"), ("retention", "clone", "archive"), ("retention", "clone", "hold")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"history": r"(?i)\bDESC(RIBE)?\s+HISTORY\b|\.history\(", "vacuum": r"(?i)\bVACUUM\b"},
    plant=plant,
    solve=solve,
).family()
