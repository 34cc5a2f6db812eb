"""Mend a report's totals at their source. Facts and a dimension meet in a view, from which the report is rebuilt.

The report missed the last load (`stale`), one load came in cents (`cents`), the dimension has old rows beside their
replacements (`fan_out`), or the view drops unknown keys (`inner_join`) or NULL statuses (`null_filter`).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from delta_world.tasks.checks import require
from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Described, Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values, values
from delta_world.tasks.operation import Causes, Operation, Problem, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: finance cannot reconcile {report}. Find out why its totals are wrong and put them right.",
    "hey, the numbers in {report} look off to me. can you dig in and fix it?",
    "[ALERT] reconciliation_failed: object={report}. Runbook action: find the cause and correct the totals.",
    "Dear data team, our auditors have questioned the figures in {report}. Kindly have them corrected.",
    "Month-end is blocked: nobody trusts the sums in {report}. Please get to the bottom of it.",
    "So I was making slides from {report}, and the totals just can't be true. No idea since when. Could you sort it?",
    "Wrong totals in {report}. Diagnose and repair.",
    "Severity 2. Summary: the dashboard shows bad figures. It reads {report}. Wanted: a lasting fix.",
    "Morning! A manager added things up by hand and disagrees with {report}. Sadly she is right. Mind fixing it?",
    "Handover note: {report} still doesn't add up, and I ran out of time to trace it. Over to you.",
    "pls fix the totals in {report}, they're wrong",
    "Defect report: the values published in {report} do not match their definition. Please remove the defect.",
)
_RULES = (
    "For each day and {group} it must show the count, units and euros of all {facts} but those marked '{status}'. "
    "A missing status is valid and counts; {facts} with no {group} to be found go under 'unknown'. Mend each fault "
    "where it arises, be it rows that belie their table's comments or a view's logic, so that new data comes out "
    "right too. Leave sound tables and views alone, and bring the report up to date.",
    "The definition: {facts} by day and {group} ('unknown' if there is no match), with their number, units and value "
    "in euros. Only '{status}' ones are left out; those without a status are in. Correct bad rows in the table that "
    "has them (comments say what it should hold) and bad logic in the view that has it, and nothing that is sound. "
    "The report must be right today, and after its next rebuild from new data.",
    "It should total all {facts} (count, units, euros) per day and {group}, except status '{status}'. A NULL status "
    "is included, and an unmatched key is reported as 'unknown'; neither is bad data. No workarounds downstream: "
    "repair only the table whose rows go against its comments, or the view whose query is wrong, so that future "
    "rebuilds are right. The report itself has to end up correct too.",
)
_NULL_SAFE = ("{0} IS DISTINCT FROM '{1}'", "coalesce({0}, '') <> '{1}'", "({0} IS NULL OR {0} <> '{1}')")
_LOAD, _CHANGED = "The load that brought it", "When it was last changed"


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    domain, draw = lake.domain, lake.hidden.branch(" ".join(causes))
    link, group = lake.draw.choice([("item", "category"), ("party", "tier")])
    status = domain.statuses[-1]
    dimension, members = _dimension(lake, draw, link, group, "fan_out" in causes)

    def load(number: int, rows: list[Values]) -> list[Values]:
        """Each has a NULL status, an unknown key, no key, and a row for a member that has changed."""
        odd: list[Values] = [{"status": None}, {link: 900 + number}, {link: None}, {link: members[0]["key"]}]
        rows += [row for own in odd for row in lake.new_facts(1, None, **{"status": domain.statuses[0]} | own)]
        return [row | {"load": number} for row in rows]

    first = lake.draw.integer(11, 80)
    large = lake.new_facts(1, amount=values.money(draw, 900, 3000))
    loads = [load(first, lake.fact_rows + large), *(load(first + n, lake.new_facts(5)) for n in (1, 2, 3))]
    right, in_cents = [row for own in loads for row in own], draw.choice(loads[1:]) if "cents" in causes else None
    lake.fact_columns["load"] = Column(lake.draw.choice(["load_no", "batch_no", "feed_run"]), "INT", _LOAD)
    facts = lake.facts(loads[0], nightly=0)
    for own in loads[1:]:
        rows = [row | {"amount": row["amount"] * 100} for row in own] if own is in_cents else own
        facts.append(rows, job=f"load_{domain.facts.plural}")
    _control_totals(lake, facts, loads)

    shown = ["key", "day", "quantity", "amount", *draw.sample(["region", "status", "time", "party", "item", "load"], 3)]
    conditions = ("{0} <> '{1}'", "{0} NOT IN ('{1}')", "{0} IN ({2})") if "null_filter" in causes else _NULL_SAFE
    view = lake.view(
        "detail",
        lake.name("core", lake.draw.choice(["{}_enriched", "{}_detail", "reportable_{}"]).format(domain.facts.plural)),
        f"SELECT {', '.join(f'f.{facts[role]}' for role in shown)}, coalesce(d.{dimension[group]}, 'unknown') AS "
        f"{dimension[group]} FROM {facts} f {'JOIN' if 'inner_join' in causes else 'LEFT JOIN'} {dimension} d "
        f"ON f.{facts[link]} = d.{dimension['key']} WHERE "
        + draw.choice(conditions).format(f"f.{facts['status']}", status, str(domain.statuses[:-1])[1:-1]),
    )

    def detail(rows: list[Values], known: list[Values], faults: Causes = ()) -> list[Values]:
        unmatched = [] if "inner_join" in faults else ["unknown"]
        return [
            row | {"group": name}
            for row in rows
            if row["status"] != status and (row["status"] or "null_filter" not in faults)
            for name in [own[group] for own in known if own["key"] == row[link]] or unmatched
        ]

    columns = {"day": facts.columns["day"], "group": dimension.columns[group]}
    columns["count"] = lake.column("count", f"num_{domain.facts.plural}")
    columns["quantity"] = Column(f"total_{facts['quantity']}", "BIGINT", "Sum of units")
    columns["total"] = lake.column("total", lake.draw.choice(["total_eur", "turnover", "gross_value"]))
    name = lake.name("reports", lake.draw.choice(["{}_report", "{}_kpis", "{}_totals"]).format(domain.facts.plural))
    report = lake.draft("daily", name, f"Reported {domain.facts.plural}, rebuilt nightly by grouping {view}", columns)
    built = facts.version - ("stale" in causes)
    time = facts.commits[built].time if "stale" in causes else None
    report.commit("create", _totals(detail(facts.versions[built], dimension.rows, causes)), time=time, job="reports")

    member = members[-1] | {"key": 900 + first, group: "other"}
    later = [*right, *load(first + 4, lake.new_facts(6) + lake.new_facts(1, status="review"))]
    in_view = "inner_join" in causes or "null_filter" in causes
    goal = [(facts, right), (dimension, members), (report, _totals(detail(right, members)))]

    def verify(state: FinalState, answer: str | None) -> str:
        for table, rows in goal:
            require_rows(state, table, rows)
        if in_view:
            state.replace(facts.table(later))
            state.replace(dimension.table([*members, member]))
            found = state.sql(f"SELECT {', '.join(facts[role] for role in shown)}, {dimension[group]} FROM {view}")
            wanted = (tuple(row[role] for role in [*shown, "group"]) for row in detail(later, [*members, member]))
            require(Counter(found) == Counter(wanted), f"On new data, {view} gives the wrong rows.")
        return f"{report} is right, and so is all that it is built from."

    faulty = {name: True, view: in_view, facts.name: "cents" in causes, dimension.name: "fan_out" in causes}
    stated = {"report": lake.mention(report), "facts": domain.facts.plural, "group": dimension[group], "status": status}
    return Problem(stated, {own: MayChange(rows=True) for own in faulty if faulty[own]}, verify, goal)


def _dimension(lake: Lakehouse, draw: Draw, link: str, group: str, repeated: bool) -> tuple[Draft, list[Values]]:
    """And its right rows, first the two that moved to another group."""
    handle, plain = ("items", lake.items()) if link == "item" else ("parties", lake.parties())
    columns = plain.columns | {"changed": Column("changed_on", "DATE", _CHANGED)}
    rows = [row | {"changed": lake.days[0].replace(year=2023, day=1)} for row in draw.shuffled(plain.rows)]
    table = lake.table(handle, plain.name, plain.comment, columns, rows)
    groups = lake.domain.categories if link == "item" else lake.domain.tiers
    moved = [row | {group: groups[groups.index(row[group]) - 1], "changed": lake.days[1]} for row in rows[:2]]
    (table.append if repeated else table.merge)(moved, time=lake.night_after(lake.days[1]), job="sync_reference_data")
    return table, moved + rows[2:]


def _control_totals(lake: Lakehouse, facts: Draft, loads: list[list[Values]]) -> None:
    columns = {"load": facts.columns["load"], "count": lake.column("count", "rows_sent")}
    columns |= {"total": lake.column("total", "control_total"), **lake.filler_columns(2, "loads")}
    rows = [own[0] | {"count": len(own), "total": sum(row["amount"] for row in own)} for own in loads]
    comment = f"Control totals, which each load of {lake.domain.facts.plural} must match"
    table = lake.draft("loads", lake.name("raw", f"{lake.domain.facts.plural}_loads"), comment, columns)
    table.commit("create", rows, job="log_loads")


def _totals(rows: Iterable[Values]) -> list[Values]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["day"], row["group"]].append(row)
    return [
        {"day": day, "group": group, "count": len(own)}
        | {"quantity": sum(row["quantity"] for row in own), "total": sum(row["amount"] for row in own)}
        for (day, group), own in groups.items()
    ]


def solve(engineer: Engineer) -> Script:
    listing = yield from engineer.tables()
    report = yield from engineer.describe(engineer.stated["report"])
    view = next(own.comment.split()[-1] for own in listing if own.name == report.name)
    query = "SELECT " + (yield from engineer.definition(view)).partition(" SELECT ")[2]
    [(source, dimension, key)] = re.findall(r"FROM (\S+) f .*JOIN (\S+) d ON \S+ = d\.(\w+)", query)
    facts = yield from engineer.describe(source)
    mended = yield from _mend_dimension(engineer, dimension, key)
    mended |= yield from _mend_load(engineer, facts, next(o.name for o in listing if o.comment.startswith("Control")))
    select, _, condition = query.replace(" f JOIN ", " f LEFT JOIN ").partition(" WHERE ")
    sound = [form.format(f"f.{facts['status']}", engineer.stated["status"]) for form in _NULL_SAFE]
    if (new := f"{select} WHERE {condition if condition in sound else engineer.draw.choice(sound)}") != query:
        yield from engineer.run(f"{engineer.draw.choice(['CREATE OR REPLACE', 'ALTER'])} VIEW {view} AS {new}")
    elif not mended:
        yield from engineer.query(
            f"SELECT (SELECT sum({report['total']}) FROM {report}) AS reported, "
            f"(SELECT sum({facts['amount']}) FROM {view}) AS actual"
        )
    keys = f"{facts['day']}, {engineer.stated['group']}"
    sums = f"count(*), sum({facts['quantity']}), sum({facts['amount']})"
    yield from engineer.run(f"INSERT OVERWRITE {report} SELECT {keys}, {sums} FROM {view} GROUP BY {keys}")
    yield from engineer.submit()


def _mend_dimension(engineer: Engineer, table: str, key: str) -> Steps[bool]:
    if not (repeated := (yield from engineer.query(f"SELECT {key} FROM {table} GROUP BY {key} HAVING count(*) > 1"))):
        return False
    changed = _commented((yield from engineer.describe(table)), _CHANGED)
    keys = ", ".join(row[0] for row in repeated)
    rows = yield from engineer.query(
        f"SELECT {key}, {engineer.stated['group']}, {changed} FROM {table} WHERE {key} IN ({keys})"
    )
    newest = max(row[2] for row in rows)
    yield from engineer.run(f"DELETE FROM {table} WHERE {key} IN ({keys}) AND {changed} < DATE '{newest}'")
    return True


def _mend_load(engineer: Engineer, facts: Described, controls: str) -> Steps[bool]:
    load, amount, total = _commented(facts, _LOAD), facts["amount"], (yield from engineer.describe(controls))["total"]
    rows = yield from engineer.query(
        f"SELECT {load}, sum(f.{amount}) AS loaded, c.{total} FROM {facts} f JOIN {controls} c USING ({load}) "
        f"GROUP BY {load}, c.{total}"
    )
    wrong = [number for number, loaded, sent in rows if loaded != sent]
    for number in wrong:
        yield from engineer.run(f"UPDATE {facts} SET {amount} = {amount} / 100 WHERE {load} = {number}")
    return bool(wrong)


def _commented(table: Described, comment: str) -> str:
    return next(name for name, own in table.comments.items() if own == comment)


FAMILY = Operation(
    name="wrong_report",
    title="Mend a report's wrong totals at their source",
    causes={"stale": 1, "cents": 2, "fan_out": 2, "inner_join": 2, "null_filter": 2},
    combinations=[("fan_out", "inner_join"), ("cents", "null_filter"), ("inner_join", "null_filter")],
    unseen_combinations=[("cents", "fan_out"), ("cents", "inner_join", "stale"), ("fan_out", "null_filter")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "read_view": r"(?i)\bSHOW\s+CREATE\b|\bDESC(RIBE)?\s+(TABLE\s+)?(EXTENDED|FORMATTED)\b|\bview_definition\b",
        "redefine_view": r"(?i)\b(REPLACE|ALTER)\s+VIEW\b",
    },
    plant=plant,
    solve=solve,
).family()
