"""Put a type 2 history table right, by a log of change events that reaches back only four weeks.

left_open: rows were not closed when the next one opened. shifted: rows start on the wrong day, so that periods overlap
or leave gaps. unapplied: the last batch, with unchanged rows and NULLs, was never applied. late: events that belong
inside closed periods were skipped. filtered: the view that the loader reads hides real events.
"""

import re
from collections import Counter
from datetime import date, timedelta
from itertools import groupby, pairwise, zip_longest

from delta_world.tasks.checks import require
from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Described, Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: as-of lookups in {table} give wrong answers for some keys. Please repair it.",
    "hey, {table} (the SCD2 one) is off for a handful of accounts. can you find out why and fix it?",
    "[ALERT] scd2_reconciliation failed: target={table}. Runbook action: correct the history.",
    "Finance joined last month's figures to {table} by date, and the split by class is wrong. Put the history right.",
    "An auditor asked what we knew about an account on a given day, and {table} had it wrong. It needs mending.",
    "Could you take a look at {table}? Point-in-time reports built on it disagree with what support sees.",
    "No idea if it's the loader or something before it, but people have stopped trusting {table}. Make it correct.",
    "Severity 2. Summary: type 2 dimension returns wrong results. Affected: {table}. Wanted: a correct history.",
    "Hello, we bill by the class that an account had on each day, and have had complaints. Please correct {table}.",
    "The data quality review marked {table} red: its periods do not tell the true story. Resolve the finding.",
    "pls fix {table}, the history is wrong",
    "Before the quarter closes, {table} has to be right for every key and every day. At present it is not.",
)
_RULES = (
    "It must agree with every real event in {events} (see the column comments); older history is right. A key has one "
    "row per stretch of unchanged values, NULL being a value. Each row ends the day the next starts, and only the last "
    "is open and current. If the view over the events hides real ones, mend it too, for future events as well.",
    "The truth for recent weeks is {events}, whose column comments say which events are real; keep what is older. A "
    "row starts on the day that a value really changed (to or from NULL too) and ends when the key's next row starts. "
    "The last alone is open and flagged current. The loader's view must pass all real events, present and future, and "
    "no others: change it only if it does not.",
    "Periods of a key must follow on without gap or overlap, with just the last one open and current, and no two "
    "neighbours alike (NULL equals NULL). Every real event in {events}, as its comments define that, holds from its "
    "effective day; earlier history stands. Should the loader's view drop real events, redefine it to show all of "
    "them from now on, and still no others.",
)
_PERIODS = (("valid_from", "valid_to", "is_current"), ("start_date", "end_date", "is_latest"))
_ORIGINS = ("crm", "portal")


def _periods(events: list[Values]) -> list[Values]:
    rows = []
    for _, own in groupby(sorted(events, key=lambda e: (e["key"], e["day"])), lambda e: e["key"]):
        starts = [next(alike) for _, alike in groupby(own, lambda e: (e["tier"], e["region"]))]
        rows += [e | {"end": then and then["day"], "current": not then} for e, then in zip_longest(starts, starts[1:])]
    return rows


def _events(lake: Lakehouse, draw: Draw, causes: Causes, fake: str) -> list[Values]:
    """Those of batch 0 are older than the log. A key has at most one event that the loader may have missed."""
    first, tiers = lake.days[-1] - timedelta(days=27), lake.domain.tiers
    events = [row | {"day": row["joined"], "batch": 0} for row in draw.shuffled(lake.party_rows)]
    latest = list(events)

    def send(n: int, week: int, **values: object) -> None:
        day = first + timedelta(days=7 * (week - 1) + draw.integer(0, 1))
        latest[n] = latest[n] | {"day": day, "batch": week, "origin": draw.choice(_ORIGINS)} | values
        events.append(latest[n])

    def change(n: int, week: int, **values: object) -> None:
        send(n, week, tier=draw.choice([tier for tier in tiers if tier != latest[n]["tier"]]), **values)

    for n in range(0, 16, 3):
        change(n, 0)
    for n in range(5):
        for week in sorted(draw.sample([1, 2, 3], draw.integer(1, 2))):
            change(n, week)
    for n in (5, 6):
        send(n, draw.integer(1, 3), region=None)
    for n, origin in ((7, None), (8, None), (9, "app")):
        change(n, draw.integer(1, 3), origin=origin)
    for n in (10, 11):
        if "late" in causes:
            other = draw.choice([region for region in lake.domain.regions if region != latest[n]["region"]])
            day = first + timedelta(days=draw.integer(2, 12))
            events.append(latest[n] | {"region": other, "day": day, "batch": 4, "origin": _ORIGINS[0], "late": True})
        change(n, 3)
    # The last batch: a change, two unchanged rows, from NULL, to NULL, and a new key.
    change(0, 4)
    send(1, 4)
    send(5, 4)
    send(6, 4, region=draw.choice(lake.domain.regions))
    send(12, 4, region=None)
    latest.append(lake.party(draw.integer(400, 499)))
    send(-1, 4)
    change(13, draw.integer(1, 3), origin=fake)
    change(14, 4, origin=fake)
    return events


def _tables(lake: Lakehouse, parties: Draft, fake: str, events: list[Values], rows: list[Values]) -> list[Draft]:
    entity, (start, end, current) = lake.domain.parties, lake.draw.choice(_PERIODS)
    tracked = {role: parties.columns[role] for role in ("key", "tier", "region")}
    columns = tracked | {
        "day": Column(start, "DATE", "First day of the period"),
        "end": Column(end, "DATE", "First day after it, NULL while open"),
        "current": Column(current, "BOOLEAN", "True for the open period, else false"),
    }
    name, comment = lake.name("core", f"{entity.noun}_history"), f"Past and present states of {entity.plural}, type 2"
    history = lake.draft("history", name, comment, columns)
    history.commit("create", rows, job="load_history")
    columns = tracked | {
        "day": Column(lake.draw.choice(["effective_on", "changed_on"]), "DATE", "From when these values hold"),
        "batch": Column("batch_no", "INT", "The weekly delivery that brought it"),
        "origin": Column("origin", "STRING", f"Sender, if known. Every event is real except those from '{fake}'"),
    }
    name = lake.name("raw", f"{entity.noun}_{lake.draw.choice(['events', 'changes'])}")
    log = lake.draft("events", name, f"Change events of {entity.plural}, complete for the last four weeks", columns)
    log.commit("create", sorted((e for e in events if e["batch"]), key=lambda e: e["batch"]), job="receive_events")
    return [history, log]


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    draw = lake.hidden.branch(" ".join(causes))
    fake = draw.choice(["test", "sandbox", "drill", "staging"])
    events = _events(lake, draw, causes, fake)
    real = [event for event in events if event.get("origin") != fake]
    condition, unseen = f"origin IS DISTINCT FROM '{fake}'", list[str | None]()
    if "filtered" in causes:
        condition, unseen = f"origin != '{fake}'", [None]
        if draw.integer(0, 1):
            condition, unseen = f"origin IN {_ORIGINS}", [None, "app"]

    def applied(event: Values) -> bool:
        waiting = "unapplied" in causes and event["batch"] == 4
        return not event["batch"] or not (waiting or event.get("late") or event["origin"] in unseen)

    right, rows = _periods(real), _periods(list(filter(applied, real)))
    recent = draw.shuffled(pair for pair in pairwise(rows) if pair[0]["end"] and pair[1]["batch"])
    if "left_open" in causes:
        for row, _ in recent[: draw.integer(2, 3)]:
            row.update(end=None, current=True)
    if "shifted" in causes:
        for (_, row), sign in zip(recent[3:], (1, -1, 1), strict=False):
            # Never to before the log begins, where the history counts as right.
            row["day"] += timedelta(days=(sign if row["batch"] > 1 else 1) * draw.integer(1, 2))

    joined = {row["key"]: row["day"] for row in reversed(right)}
    parties = lake.parties(row | {"joined": joined[row["key"]]} for row in right if row["current"])
    history, log = _tables(lake, parties, fake, events, rows)
    shown = ", ".join(log[role] for role in ("key", "tier", "region", "day", "batch"))
    view = lake.view("feed", f"{log}_clean", f"SELECT {shown} FROM {log} WHERE {condition}")

    def verify(state: FinalState, answer: str | None) -> str:
        require_rows(state, history, right)
        if unseen:
            origins = [*_ORIGINS, "app", "kiosk", None, fake] * 2
            future = [right[n] | {"origin": own, "day": date(2026, 1, 5), "batch": 9} for n, own in enumerate(origins)]
            state.replace(log.table(future))
            wanted = Counter(row[:-1] for row in log.tuples(future) if row[-1] != fake)
            passed = Counter(state.sql(f"SELECT {shown} FROM {view}"))
            require(passed == wanted, f"Given new events, {view} does not show exactly the real ones.")
        return f"{history} agrees with every real event."

    may_change = dict.fromkeys([history.name, view] if unseen else [history.name], MayChange(rows=True))
    return Problem({"table": lake.mention(history), "events": log.name}, may_change, verify, [(history, right)])


def solve(engineer: Engineer) -> Script:
    listing = yield from engineer.tables()
    table = yield from engineer.describe(engineer.stated["table"])
    log = yield from engineer.describe(engineer.stated["events"])
    view = next(own.name for own in listing if own.is_view and own.name.startswith(log.name))
    real = "origin IS DISTINCT FROM " + re.findall(r"'\w+'", log.comments["origin"])[0]
    if real not in (yield from engineer.definition(view)):
        shown = ", ".join(column for column in log.types if column != "origin")
        yield from engineer.run(f"CREATE OR REPLACE VIEW {view} AS SELECT {shown} FROM {log} WHERE {real}")
    day = list(log.types)[3]
    yield from _mend_periods(engineer, table, view, day)
    yield from _apply_events(engineer, table, view, day)
    yield from engineer.submit()


def _mend_periods(engineer: Engineer, table: Described, view: str, day: str) -> Steps[None]:
    """Where a row's end and the next one's start differ, the events tell which of them is wrong."""
    key, _, _, start, end, current = table.types
    pairs = f"SELECT *, lead({start}) OVER (PARTITION BY {key} ORDER BY {start}) AS next_start FROM {table}"
    broken = yield from engineer.query(
        f"SELECT h.{key}, h.{end}, h.next_start, e.{day} FROM ({pairs}) h LEFT JOIN {view} e"
        f" ON e.{key} = h.{key} AND e.{day} IN (h.{end}, h.next_start) WHERE h.{end} IS DISTINCT FROM h.next_start"
    )
    if any(row[1] == "NULL" for row in broken):
        yield from engineer.run(
            f"MERGE INTO {table} t USING ({pairs}) s ON t.{key} = s.{key} AND t.{start} = s.{start} WHEN MATCHED"
            f" AND t.{end} IS NULL AND s.next_start IS NOT NULL THEN UPDATE SET {end} = s.next_start, {current} = false"
        )
    if any(row[1] == row[3] for row in broken):
        yield from engineer.run(
            f"MERGE INTO {table} t USING ({pairs}) s ON t.{key} = s.{key} AND t.{start} = s.next_start"
            f" WHEN MATCHED AND t.{start} != s.{end} THEN UPDATE SET {start} = s.{end}"
        )


def _apply_events(engineer: Engineer, table: Described, view: str, day: str) -> Steps[None]:
    key, tier, region, start, end, current = table.types
    missed = (
        f"{view} e LEFT JOIN {table} h ON h.{key} = e.{key} AND h.{start} <= e.{day}"
        f" AND (h.{end} IS NULL OR e.{day} < h.{end}) WHERE NOT (h.{tier} <=> e.{tier} AND h.{region} <=> e.{region})"
    )
    found = yield from engineer.query(
        f"SELECT e.batch_no, h.{end} IS NOT NULL AS late, count(*) AS missed FROM {missed} GROUP BY ALL"
    )
    for late in sorted({row[1].lower() == "true" for row in found}):
        batches = ", ".join(sorted(row[0] for row in found if (row[1].lower() == "true") == late))
        changes = (
            f"SELECT e.*, h.{start}, h.{end} FROM {missed} AND h.{end} IS {'NOT ' * late}NULL"
            f" AND e.batch_no IN ({batches})"
        )
        yield from engineer.run(
            f"MERGE INTO {table} t USING (WITH c AS ({changes})"
            " SELECT *, true AS closes FROM c UNION ALL SELECT *, false FROM c) s"
            f" ON s.closes AND t.{key} = s.{key} AND t.{start} = s.{start}"
            f" WHEN MATCHED THEN UPDATE SET {end} = s.{day}, {current} = false"
            f" WHEN NOT MATCHED AND NOT s.closes THEN INSERT ({', '.join(table.types)})"
            f" VALUES (s.{key}, s.{tier}, s.{region}, s.{day}, {f's.{end}, false' if late else 'NULL, true'})"
        )


FAMILY = Operation(
    name="type2_history",
    title="Repair a type 2 history table",
    causes={"left_open": 1, "shifted": 1, "unapplied": 1, "late": 2, "filtered": 2},
    combinations=[("left_open", "unapplied"), ("unapplied", "late"), ("shifted", "filtered")],
    unseen_combinations=[("left_open", "late", "filtered"), ("left_open", "shifted"), ("shifted", "unapplied", "late")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"window": r"(?i)\b(lead|lag)\s*\(", "null_safe": r"(?i)<=>|\bDISTINCT\s+FROM\b|eqNullSafe"},
    plant=plant,
    solve=solve,
).family()
