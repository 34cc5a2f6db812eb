"""Move the rows that break a table's data contract to quarantine, and make the table refuse their like.

Constraints enforce every rule but the broken ones. `range`: a rule has no constraint. `nulls`: the same, and most
bad rows are NULL, which `WHERE NOT (...)` misses. `loose`: the constraint is that of a retired rule. `codes`: the rule
has no constraint, and the valid codes are in an upstream table.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from delta_world.tasks.checks import Unmet, as_damage, require
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState, StatementError
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: bad rows keep reaching {table}. Put them in {quarantine} and stop more from getting in.",
    "hey, there's junk in {table} again. can you park it in {quarantine} and make sure this is the last time?",
    "[ALERT] contract_breach: target={table}. Runbook action: isolate the rows in {quarantine}, then close the gap.",
    "Every week somebody cleans {table} by hand. Send the invalid rows to {quarantine} and have it reject the next.",
    "Audit finding: {table} holds rows that it should never have accepted. Use {quarantine}, and prevent a repeat.",
    "Dear data team, our reports choke on odd values from {table}. Kindly set them aside in {quarantine} for good.",
    "Severity 3. Summary: invalid data accepted. Affected: {table}. Wanted: rows in {quarantine}, and no recurrence.",
    "So I thought {table} checked its input, but apparently not all of it? Rejects go to {quarantine}. Please fix.",
    "pls move the bad rows from {table} to {quarantine} + block new ones",
    "We can't change the loader, so {table} has to defend itself. What slipped through belongs in {quarantine}.",
    "Morning! Finance found nonsense in {table}. Mind sweeping it into {quarantine} and locking the door behind it?",
    "Change request: bring {table} into line, now and for future writes. Offending rows are kept in {quarantine}.",
)
_RULES = (
    "A row is bad if it breaks an active rule in {contract}. Move each bad row once, unaltered, with the id of a rule "
    "that it breaks. Afterwards the table must refuse any row that breaks an active rule, and accept every other.",
    "The active rules in {contract} decide what is valid. Each invalid row leaves the table and is quarantined once, "
    "as it is, with the id of one rule it fails. Future writes must fail if they are invalid, and only then.",
    "Judge by the rules that {contract} marks active. Quarantine one exact copy of each offender, tagged with a "
    "broken rule's id, and remove the original. From then on, all that those rules allow gets in, and nothing else.",
)
_CONSTRAINT = "delta.constraints."


@dataclass(frozen=True)
class _Rule:
    role: str
    requirement: str
    optional: bool
    check: str
    good: list[Any]
    bad: list[Any]
    """Both hold the values nearest to the rule's edges, and one of them holds NULL."""


def _rule(
    role: str, column: str, requirement: str, optional: bool, test: str, good: list[Any], bad: list[Any]
) -> _Rule:
    (good if optional else bad).append(None)
    return _Rule(role, requirement, optional, _check(column, test, optional), good, bad)


def _check(column: str, test: str, optional: bool) -> str:
    return f"{column} IS NULL OR {column} {test}" if optional else f"{column} IS NOT NULL AND {column} {test}"


def _literal(value: object) -> str:
    return "NULL" if value is None else f"'{value}'" if isinstance(value, str) else str(value)


def _columns(**comments: str) -> dict[str, Column]:
    return {name: Column(name, "BOOLEAN" if name[:3] == "is_" else "STRING", text) for name, text in comments.items()}


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    draw, entity = lake.hidden, lake.domain.facts
    lake.fact_columns["score"] = Column(draw.choice(["risk_points", "rebate_pct", "quality_score"]), "INT")
    rows = [row | {"score": draw.integer(10, 40)} for row in lake.fact_rows]
    name = lake.name("raw", draw.choice([f"{entity.columns['status']}_codes", "code_list", "ref_codes"]))
    unused, retired = draw.sample(["escalated", "parked", "archived", "merged", "migrated", "waived"], 2)
    active = sorted([*lake.domain.statuses, unused])
    listed = [{"code": code, "is_active": code != retired, "label": code.title()} for code in [*active, retired]]
    columns = _columns(code="Case matters", label="For display", is_active="False once it is withdrawn")
    codes = lake.table("codes", name, "Codes from the source system", columns | lake.filler_columns(2), listed)

    cent = Decimal("0.01")
    ranges: dict[str, tuple[Any, Any, Any]] = {
        "amount": (draw.choice([0, 1, 100, 250]) * cent, draw.integer(9, 19) * 5000 * cent, cent),
        "quantity": (draw.integer(0, 1), draw.integer(10, 30), 1),
        "score": (draw.choice([0, 1, 5]), draw.integer(9, 20) * 5, 1),
    }
    rules, checks = {}, {}
    for cause, (role, (low, high, step)) in zip(
        ("range", "nulls", "loose"), draw.shuffled(ranges.items()), strict=True
    ):
        column, optional = lake.fact_columns[role].name, cause != "nulls" and not draw.integer(0, 2)
        words, test = f"from {low} to {high} inclusive", f"BETWEEN {low} AND {high}"
        bad = [high + step, low - step, high * 5, low - 100]
        rules[cause] = _rule(role, column, words, optional, test, [low, high], bad)
        if cause == "loose":
            older = replace(rules[cause], requirement=f"from {low} to {high * 10} inclusive")
            if cause in causes:
                checks[cause] = _check(column, f"BETWEEN {low} AND {high * 10}", optional)
    unknown = [retired, active[0].upper(), draw.choice(["unknown", "tbd", "other"]), "none"]
    words, test = f"an active code in {codes}", f"IN ({str(active)[1:-1]})"
    rules["codes"] = _rule("status", entity.columns["status"], words, not draw.integer(0, 2), test, [*active], unknown)
    checks |= {cause: rule.check for cause, rule in rules.items() if cause not in causes}
    constraints = {own: f"{_CONSTRAINT}valid_{lake.fact_columns[rules[own].role].name}" for own in checks}

    ids = dict(zip([*rules, "older", "draft", "other"], (f"R{n}" for n in draw.sample(range(10, 99), 7)), strict=True))
    spare, broken = draw.shuffled(rows), dict[object, set[str]]()
    for rule in rules.values():
        for value in rule.good:
            if value != unused:
                spare.pop()[rule.role] = value
    for cause in causes:
        rule = rules[cause]
        values = {"nulls": [None, None, rule.bad[0]], "loose": rule.bad[:1] * 2, "codes": rule.bad[:3]}
        # The first spare row breaks every broken rule.
        for row, value in zip([spare[0], *spare[:-3:-1]], values.get(cause, rule.bad[:2]), strict=False):
            row[rule.role] = value
            broken.setdefault(row["key"], set()).add(ids[cause])
        del spare[-2:]
    facts = lake.facts(rows, properties={constraints[own]: checks[own] for own in checks})

    proposed = replace(rules["range"], requirement=f"at most {int(rules['range'].good[1]) // 2}")
    entries = [(own, facts, rule, "active") for own, rule in rules.items()]
    entries += [("older", facts, older, "retired"), ("draft", facts, proposed, "proposed")]
    entries += [("other", lake.items(), replace(older, role="price", requirement="at least 1.00"), "active")]
    columns = _columns(rule_id="Unique", table_name="What the rule is for", column_name="What it tests")
    columns |= _columns(
        requirement="For values that are not NULL", is_nullable="Whether NULL passes", state="Of the rule"
    )
    terms = [
        dict(zip(columns, (ids[own], str(on), on[rule.role], rule.requirement, rule.optional, state), strict=True))
        for own, on, rule, state in entries
    ]
    name = lake.name("core", lake.draw.choice(["data_contract", "quality_rules", "expectations"]))
    contract = lake.table("contract", name, "Data contract rules, agreed with the owners", columns, terms)
    name = lake.name("raw", lake.draw.choice(["{}_quarantine", "rejected_{}", "{}_held"]).format(entity.plural))
    earlier = [row | {"rule": ids["older"], older.role: older.good[1] * 20} for row in lake.new_facts(2, score=20)]
    columns = facts.columns | {"rule": Column("rule_id", "STRING", "A rule that the row breaks")}
    held = lake.table("held", name, f"Quarantined {entity.plural}", columns, earlier)
    good = [row for row in rows if row["key"] not in broken]

    def verify(state: FinalState, answer: str | None) -> str:
        require_rows(state, facts, good)
        tags = {row[0]: row[-1] for row in state.rows(held.name)}
        bad = [row | {"rule": tags.get(row["key"])} for row in rows if row["key"] in broken]
        require_rows(state, held, earlier + bad)
        require(all(row["rule"] in broken[row["key"]] for row in bad), f"A row of {held} has the wrong rule's id.")
        found = facts_of(state, facts)
        columns = [replace(column, nullable=True) for column in found.definitions]
        with as_damage():
            require(columns == list(facts.columns.values()), f"The comment or default of a column of {facts} changed.")
            for cause, key in constraints.items():
                require(cause in causes or key in found.properties, f"{facts} has lost {key}.")
        _require_enforced(state, facts, list(rules.values()))
        return f"The {len(bad)} bad rows are in quarantine, and {facts} enforces its contract."

    stated = {"table": lake.mention(facts), "quarantine": held.name, "contract": lake.mention(contract)}
    required = tuple(facts[rule.role] for rule in rules.values() if not rule.optional)  # These may become NOT NULL.
    may = MayChange(rows=True, properties=(f"{_CONSTRAINT}*",), definitions=required)
    may_change = {facts.name: may, held.name: MayChange(rows=True)}
    return Problem(stated, may_change, verify, [(facts, good), (held, earlier)])


def _require_enforced(state: FinalState, table: Draft, rules: Sequence[_Rule]) -> None:
    """One query puts every bad row to the constraints, so that only those that seem to pass cost a write."""
    names = ", ".join(table[role] for role in ("key", *(rule.role for rule in rules)))

    def values(rows: Sequence[Values]) -> str:
        cells = ([number, *(row.get(own.role, own.good[0]) for own in rules)] for number, row in enumerate(rows))
        return "VALUES " + ", ".join(f"({', '.join(map(_literal, own))})" for own in cells)

    bad = [{rule.role: value} for rule in rules for value in rule.bad]
    checks = [f"({text})" for key, text in facts_of(state, table).properties.items() if key.startswith(_CONSTRAINT)]
    try:
        passing = state.sql(f"SELECT {table['key']} FROM {values(bad)} AS t({names}) WHERE {' AND '.join(checks)}")
    except StatementError:
        passing = [(number,) for number in range(len(bad))]
    for row in (row for number, row in enumerate(bad) if (number,) in passing):
        try:
            state.sql(f"INSERT INTO {table} ({names}) {values([row])}")
        except StatementError:
            continue
        [(role, value)] = row.items()
        raise Unmet(f"{table} accepts a row whose {table[role]} is {_literal(value)}.")
    state.sql(f"INSERT INTO {table} ({names}) {values([{own.role: value} for own in rules for value in own.good])}")


def solve(engineer: Engineer) -> Script:
    table = yield from engineer.find(engineer.stated["table"])
    contract = yield from engineer.find(engineer.stated["contract"])
    checks = {}
    for rule, on, column, requirement, nullable, state in (yield from engineer.query(f"SELECT * FROM {contract}")):
        if on == table and state == "active":
            checks[rule] = column, _check(column, (yield from _test(engineer, requirement)), nullable == "true")
    counts = ", ".join(f"count_if(NOT ({check})) AS {rule}" for rule, (_, check) in checks.items())
    [found] = yield from engineer.query(f"SELECT {counts} FROM {table}")
    broken = {rule: own for (rule, own), count in zip(checks.items(), found, strict=True) if count != "0"}
    properties = yield from engineer.properties(table)
    held = yield from engineer.describe(engineer.stated["quarantine"])
    bad = " OR ".join(f"NOT ({check})" for _, check in broken.values())
    *firsts, last = broken
    cases = "".join(f"WHEN NOT ({broken[rule][1]}) THEN '{rule}' " for rule in firsts)
    tag = f"CASE {cases}ELSE '{last}' END" if firsts else f"'{last}'"
    yield from engineer.run(f"INSERT INTO {held} SELECT *, {tag} FROM {table} WHERE {bad}")
    yield from engineer.run(f"DELETE FROM {table} WHERE {bad}")
    for column, check in broken.values():
        if f"{_CONSTRAINT}valid_{column}" in properties:
            yield from engineer.run(f"ALTER TABLE {table} DROP CONSTRAINT valid_{column}")
        yield from engineer.run(f"ALTER TABLE {table} ADD CONSTRAINT valid_{column} CHECK ({check})")
    yield from engineer.submit()


def _test(engineer: Engineer, requirement: str) -> Steps[str]:
    if bounds := re.fullmatch(r"from (\S+) to (\S+) inclusive", requirement):
        return f"BETWEEN {bounds[1]} AND {bounds[2]}"
    rows = yield from engineer.query(f"SELECT * FROM {requirement.split()[-1]}")
    return f"IN ({', '.join(_literal(row[0]) for row in rows if row[2] == 'true')})"


FAMILY = Operation(
    name="quarantine",
    title="Quarantine bad rows and refuse their like",
    causes={"range": 1, "nulls": 1, "loose": 1, "codes": 2},
    combinations=[("range", "codes"), ("nulls", "loose")],
    unseen_combinations=[("loose", "codes"), ("range", "nulls", "codes")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"add_constraint": r"(?i)\bADD\s+CONSTRAINT\b", "properties": r"(?i)\bSHOW\s+(TBLPROPERTIES|CREATE)\b"},
    plant=plant,
    solve=solve,
).family()
