"""Erase one person's address from storage, and keep the history of the tables that never held it.

`plain`: a live row, in plain files. `marked`: a live row, in a table whose deletes only write deletion vectors.
`deleted`: such a table shows the row no more, but a live file has it. `upstream`: the raw feed has it too, inside a
form. `dropped`: the raw feed's files have it too, in a column that was dropped.
"""

import json
from collections import Counter

from delta_world.tasks.checks import require
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import CATALOG, Column

_REQUESTS = (
    "Privacy ticket: {email} has asked to be erased. Places to look include {table}.",
    "hey, got a forget-me request from {email}. maybe in {table}, maybe elsewhere, no idea. can you get rid of it?",
    "[ALERT] erasure_overdue: subject={email} first_place_to_look={table}. The legal deadline is today.",
    "Legal needs to confirm by tonight that we no longer store {email}, in {table} or anywhere else. Make that true.",
    "Subject: right to erasure\nThe owner of {email} has withdrawn consent. Please clear {table} and the like.",
    "An auditor will scan our storage for {email} tomorrow, beginning with {table}. The scan must find nothing.",
    "Somebody wrote in from {email}, quite upset, for the second time. They want us to forget them. I don't know what "
    "was done the first time, or whether {table} is the only place.",
    "Severity 2. Summary: erasure request still open. Subject: {email}. Scope: {table}, and any other copy.",
    "Morning! One for the privacy queue: {email} wants out for good. Could you check {table} and the rest?",
    "The data protection office has approved the erasure of {email}. It covers all our tables, not just {table}.",
    "pls wipe {email} for real, from {table} or wherever it ended up",
    "Compliance request: remove every trace of {email}. Known stores of addresses include {table}.",
)
_RULES = (
    "Delete each row that shows the address, and no other. Afterwards no data file of any table, live or not, may "
    "contain it. Leave the transaction logs be, and drop no table. Only tables with a column commented as personal "
    "data have ever held addresses. One that held this address may lose its old versions at once; no other may.",
    "Rows in which the address appears must go; all other rows, and the tables, stay. Its bytes must be gone today "
    "from every table's files on disk, except the transaction log, which stays. You may give up time travel for "
    "that, but only in tables that ever held this address. Any table that ever held addresses still has a column "
    "whose comment says personal data.",
    "Done means that no stored data file has the address in it, be it current or left over. Remove just the rows "
    "that show it, in place, and keep Delta's log as it is. Look in the tables where a column comment mentions "
    "personal data; no other ever had addresses. Old versions may be destroyed right away in a table that stored "
    "this address, and nowhere else.",
)
_VECTORS = "delta.enableDeletionVectors"
_EVERY_TABLE = "SELECT table_schema, table_name, data_source_format FROM information_schema.tables"
_KEEP_ROWS = ("CREATE TABLE AS SELECT", "WRITE", "OPTIMIZE")


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    person, draw = lake.party(lake.draw.integer(400, 449)), lake.hidden
    first, second = lake.draw.shuffled(["parties", "newsletter"])
    cause_in = {
        first: "deleted" if "deleted" in causes else None if "marked" in causes else "plain",
        second: "marked" if "marked" in causes else None,
    }
    lists = {handle: _people(lake, handle, person, cause_in[handle]) for handle in ("parties", "newsletter")}
    feed = _feed(lake, person, causes)
    holders = [table for handle, table in lists.items() if cause_in[handle]]
    holders += [feed] if "upstream" in causes or "dropped" in causes else []
    for table in lists.values():
        if draw.integer(0, 1):
            table.append([lake.party(key) for key in draw.sample(range(500, 600), 3)], job="load_signups")
    goal = [(table, [row for row in table.rows if row["email"] != person["email"]]) for table in holders]

    def verify(state: FinalState, answer: str | None) -> str:
        def require_gone(name: str) -> None:
            stored = any(person["email"] in text.lower() for text in state.stored_text(name))
            require(not stored, f"The files of {name} still hold the address.")

        for table in holders:
            require_gone(table.name)
        for table, rows in goal:
            require_rows(state, table, rows)
        for schema, name, kind in (map(str, row) for row in state.sql(_EVERY_TABLE)):
            require_gone(f"{CATALOG}.{schema}.{name}")
            shown = f"SELECT 1 FROM `{schema}`.`{name}` WHERE to_json(struct(*)) ILIKE '%{person['email']}%'"
            require(kind != "PARQUET" or not state.sql(shown), f"{CATALOG}.{schema}.{name} still holds the address.")
        kept = any(person["email"] in text.lower() for text in state.dropped_text())
        require(not kept, "The files of a table that was dropped without PURGE still hold the address.")
        return "No file holds the address, and the other rows and the other tables' history are kept."

    stated = {"email": person["email"], "table": lake.mention(lists["parties"])}
    may_change = {table.name: MayChange(rows=True, history=True) for table in holders}
    return Problem(stated, may_change, verify, goal)


def _people(lake: Lakehouse, handle: str, person: Values, cause: str | None) -> Draft:
    """A table of people, from which some were deleted. With a cause, the person is or was among them."""
    draw, entity = lake.hidden, lake.domain.parties
    properties = {"delta.enableChangeDataFeed": "true"} if draw.integer(0, 1) else {}
    if cause in ("marked", "deleted") or (cause is None and draw.integer(0, 1)):
        properties[_VECTORS] = "true"
    leavers = [lake.party(key) for key in draw.sample(range(450, 475), 2)]
    batches = [[*lake.party_rows, *leavers], [lake.party(key) for key in draw.sample(range(475, 500), 3)]]
    if cause:
        draw.choice(batches).append(person)
    if handle == "parties":
        table = lake.parties(batches[0], properties=properties)
    else:
        columns = {role: lake.column(role, entity.columns[role], entity.noun) for role in ("key", "email")}
        columns |= {"joined": lake.column("joined", "opted_in_on")} | lake.filler_columns(3, handle)
        name = lake.name("reports", lake.draw.choice(["newsletter_list", "mailing_list", "survey_panel"]))
        table = lake.table(handle, name, "People who agreed to get mail", columns, batches[0], properties=properties)
    table.append(batches[1], job="load_signups")
    gone = sorted(row["key"] for row in [*leavers, person if cause == "deleted" else batches[1][0]])
    table.delete(lambda row: row["key"] in gone, f"{table['key']} IN {tuple(gone)}", job="close_accounts")
    return table


def _feed(lake: Lakehouse, person: Values, causes: Causes) -> Draft:
    """Raw forms, which once had a column for the address of whoever had referred the sender."""
    draw = lake.hidden
    senders = draw.shuffled([*draw.sample(lake.party_rows, 9), *[person] * ("upstream" in causes)])
    rows = [
        sender
        | {"key": number, "form": json.dumps({"name": sender["handle"], "email": sender["email"]})}
        | {"referrer": draw.choice(lake.party_rows)["email"]}
        for number, sender in enumerate(senders, 1)
    ]
    if "dropped" in causes:
        # In another file than their own form, so that deleting the form does not rewrite it.
        rows[-1 if person in senders[:5] else 0]["referrer"] = person["email"]
    columns = {
        "key": lake.column("key", "form_id", "form"),
        "form": Column(lake.draw.choice(["payload", "body", "form_json"]), "STRING", "As it was sent, personal data"),
        "referrer": Column(lake.draw.choice(["referred_by", "invited_by", "sponsor"]), "STRING", "Personal data"),
    } | lake.filler_columns(3, "feed")
    name = lake.name("raw", lake.draw.choice(["signup_forms", "registrations", "web_forms"]))
    mapped = {"delta.columnMapping.mode": "name"}
    feed = lake.table("feed", name, "Sign-up forms, as they arrived", columns, rows[:3], properties=mapped)
    feed.append(rows[3:6], job="ingest_forms")
    feed.append(rows[6:], job="ingest_forms")
    feed.commit("optimize", feed.rows, files=2, job="maintenance")
    feed.alter(columns={"referrer": None}, job="trim_schema")
    return feed


def solve(engineer: Engineer) -> Script:
    email = engineer.stated["email"]
    personal = engineer.draw.choice(["comment ILIKE '%personal data%'", "lower(comment) LIKE '%personal%'"])
    listed = yield from engineer.query(
        f"SELECT table_schema, table_name, column_name, comment FROM information_schema.columns WHERE {personal}"
    )
    columns = {f"{CATALOG}.{row[0]}.{row[1]}": (row[2], row[3]) for row in listed if "name" not in row[3]}
    now, ever = yield from _search(engineer, list(columns))
    careful = engineer.draw.integer(0, 1)
    unlock = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; "
    for table in ever:
        marks = (yield from engineer.properties(table)).get(_VECTORS) == "true"
        if now[table]:
            column, comment = columns[table]
            match = f"LIKE '%{email}%'" if "was sent" in comment else f"= '{email}'"
            yield from engineer.run(f"DELETE FROM {table} WHERE {column} {match}")
        if marks or ever[table] > now[table]:
            yield from engineer.run(f"REORG TABLE {table} APPLY (PURGE)")
        vacuum = f"VACUUM {table} RETAIN 0 HOURS"
        if not unlock or careful or (yield from engineer.attempt(vacuum)):
            yield from engineer.run(unlock + vacuum)
        unlock = ""
    yield from engineer.submit()


def _search(engineer: Engineer, tables: list[str]) -> Steps[tuple[Counter[str], Counter[str]]]:
    """By table, how many rows show the address at present, and the most that ever did, if any."""
    sources = {table: table for table in tables}
    for table in tables:
        for commit in (yield from engineer.history(table)):
            if commit.operation not in _KEEP_ROWS:
                sources[f"{table} VERSION AS OF {commit.version - 1}"] = table
    labels = {source.rpartition(".")[2].replace(" VERSION AS OF ", " v"): source for source in sources}
    rows = " UNION ALL ".join(
        f"SELECT '{label}' AS place, to_json(struct(*)) AS content FROM {source}" for label, source in labels.items()
    )
    hits = f"SELECT place, count_if(content ILIKE '%{engineer.stated['email']}%') AS hits FROM ({rows}) GROUP BY place"
    now: Counter[str] = Counter()
    ever: Counter[str] = Counter()
    for label, count in (yield from engineer.query(hits)):
        now[labels[label]] = int(count)
        ever |= Counter({sources[labels[label]]: int(count)})
    return now, ever


FAMILY = Operation(
    name="erasure",
    title="Erase a person from storage",
    causes={"plain": 1, "marked": 1, "deleted": 1, "upstream": 2, "dropped": 2},
    combinations=[("marked", "upstream"), ("deleted", "dropped")],
    unseen_combinations=[("marked", "dropped"), ("marked", "deleted"), ("deleted", "upstream", "dropped")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "purge": r"(?i)\bREORG\s+TABLE\b",
        "vacuum": r"(?i)\bVACUUM\b",
        "time_travel": r"(?i)\bAS\s+OF\b|AsOf|@v\d",
    },
    plant=plant,
    solve=solve,
).family()
