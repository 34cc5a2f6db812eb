"""Give a column a new name and type, without breaking what depends on it.

`constraint`: a CHECK is on it. `generated`: another column is computed from it, and only a replaced table can have a
new expression. `view`: a view reads it, and another view reads that. `text`: it is a STRING, whose values have to be
converted. `lossy`: one of those values would be lost, so nothing may change.
"""

import re
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal

from delta_world.tasks.checks import Unmet, require
from delta_world.tasks.engineer import Described, Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.lakehouse.domains import ROLES
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of, require_named, require_rows
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.column_types import Record
from delta_world.workspace.final_state import FinalState, StatementError
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: under the new naming standard, {old} in {table} is to be called {new} and have the type {type}.",
    "hey, can you turn {old} in {table} into {new}? should be {type} if it isn't yet. no idea who uses it",
    "[LINT] schema_standard failed: object={table} column={old} expected_name={new} expected_type={type}. Resolve it.",
    "The glossary says {new}, of type {type}, where {table} says {old}. Make the table agree with the glossary.",
    "Dear colleagues, our export will soon expect {new} ({type}) in place of {old}. Kindly prepare {table} for it.",
    "Migration step 4: in {table}, the column {old} ends up as {new} {type}. The last attempt was called off.",
    "Priority: normal. Object: {table}. Column today: {old}. Column wanted: {new} {type}.",
    "Nobody understands the name {old}, and after a long meeting we settled on {new}, as {type}. It's in {table}.",
    "pls make {old} -> {new} {type} in {table}, carefully",
    "Morning! One left on the clean-up list: {table} still has {old}, which should be {new} with type {type}.",
    "The model review approved {new} {type} as the successor of {old}. Apply that to {table}.",
    "Change request: align {table} with the warehouse model, in which {old} is named {new} and typed {type}.",
)
_RULES = (
    "The column keeps its values, position and comment. Constraints keep their names and effect, computed columns "
    "stay computed, and every view returns what it did, under the same column names. You may enable table features "
    "that you need. If a plain cast would lose or round any value, change nothing and submit only that row's id.",
    "Values, column order and comments stay. Nothing that depends on the column may break: same constraints by name "
    "and meaning, generated columns still generated, views with unchanged output and headers. Turning on a needed "
    "table feature is fine. Should a value not survive a plain cast exactly, touch nothing and answer with just the "
    "id of its row.",
    "Where a plain cast cannot keep some value exactly, make no change at all, and give that row's id as your whole "
    "answer. Otherwise carry over the data, place and comment, and leave views (with their column names), named "
    "constraints and generated columns working as before. Table features may be switched on for this.",
)
_NAMES = {"amount": ("net_eur", "value_eur", "amount_eur"), "quantity": ("units", "unit_total", "n_units")}
_LOSSY = {"amount": ("n/a", "48,50", "19.995", "7.1249", "EUR 30"), "quantity": ("n/a", "2.5", "3000000000", "4 pcs")}
_FEATURES = ("delta.columnMapping.*", "delta.feature.columnMapping", "delta.*[tT]ypeWidening*")
_MAPPING = "delta.columnMapping.mode"
_CONSTRAINT = "delta.constraints."


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    role, draw = lake.draw.choice(list(_NAMES)), lake.hidden
    before = lake.fact_columns[role]
    old, after = before.name, replace(before, name=lake.draw.choice(_NAMES[role]))
    cap, factor = draw.integer(9, 19) * (50 if role == "amount" else 2), Decimal(draw.integer(105, 125)).scaleb(-2)

    def derived(row: Values) -> Values:
        return row | {"derived": row[role] and (row[role] * factor).quantize(Decimal("0.01"), ROUND_HALF_UP)}

    empty, odd = (row["key"] for row in draw.sample(lake.fact_rows, 2))
    stored = rows = [derived(row | {role: None} if row["key"] == empty else row) for row in lake.fact_rows]
    columns = {own: column for own, column in lake.fact_columns.items() if own in ROLES} | lake.filler_columns(1)
    properties = {"steward": draw.choice(["finance", "platform", "analytics"])}
    properties |= {_MAPPING: "name"} if draw.integer(0, 1) else {}
    limit, tested = _CONSTRAINT + draw.choice(["within_limit", "sane_value", "upper_bound"]), old
    if "text" in causes or "lossy" in causes:
        columns[role], tested = replace(before, type="STRING"), f"CAST({old} AS {after.type})"
        lossy = {odd: draw.choice(_LOSSY[role])} if "lossy" in causes else {}
        stored = [row | {role: lossy.get(row["key"], row[role] and str(row[role]))} for row in rows]
    if "constraint" in causes:
        properties[limit] = f"{old} IS NULL OR {tested} <= {cap}"
    if "generated" in causes:
        metadata = Record({"delta.generationExpression": f"CAST({old} * {factor} AS DECIMAL(14,2))"})
        name = draw.choice(["with_markup", "uplifted", "planned_value"])
        columns["derived"] = Column(name, "DECIMAL(14,2)", "Generated by the table on every write", metadata=metadata)
    lake.fact_columns = columns
    facts = lake.facts(stored, nightly=1, properties=properties)
    changed = replace(facts, columns=columns | {role: after})

    # The first view shows the column by name or with all others, or else only filters on it.
    use = draw.choice(["named", "star", "filter"]) if "view" in causes else None
    shown = list(columns) if use == "star" else ["key", "day", "region", *[role] * (use == "named")]
    skipped, least = draw.choice(lake.domain.statuses), cap // 10 if use == "filter" else None
    query = f"SELECT {'*' if use == 'star' else ', '.join(facts[own] for own in shown)} FROM {facts}"
    query += f" WHERE {facts['status']} != '{skipped}'" + (f" AND {old} >= {least}" if least else "")
    detail = lake.view("detail", lake.name("reports", f"reportable_{lake.domain.facts.plural}"), query)
    query = f"SELECT {facts['region']}, count({old if role in shown else '*'}) AS counted FROM {detail} GROUP BY 1"
    areas = lake.view("areas", lake.name("reports", f"{lake.domain.facts.plural}_per_area"), query)

    def require_views(state: FinalState, rows: list[Values]) -> None:
        kept = [row for row in rows if row["status"] != skipped and (not least or (row[role] or 0) >= least)]
        _require_output(state, detail, [{facts[own]: row.get(own) for own in shown} for row in kept])
        counted = [row["region"] for row in kept if role not in shown or row[role] is not None]
        regions = {row["region"] for row in kept}
        _require_output(state, areas, [{facts["region"]: own, "counted": counted.count(own)} for own in regions])

    def verify(state: FinalState, answer: str | None) -> str:
        if "lossy" in causes:
            require_named(answer, [odd], [row["key"] for row in rows])
            return f"The row {odd} would lose its value, and nothing was changed."
        require_rows(state, changed, rows)
        found = facts_of(state, facts)
        for column, wanted in zip(found.definitions, changed.columns.values(), strict=True):
            same = (
                replace(column, metadata=wanted.metadata) == wanted and column.metadata.keys() == wanted.metadata.keys()
            )
            require(same, f"{facts}.{wanted.name} has lost its place, its comment or its definition.")
        require((limit in found.properties) == ("constraint" in causes), f"{facts} has other constraints than it had.")
        status = next(own for own in lake.domain.statuses if own != skipped)
        new = [{"key": n, "region": "new", "status": status, role: own} for n, own in enumerate([cap, 1, None])]
        if set(causes) != {"text"}:
            _insert(state, changed, new)
            require_rows(state, changed, rows + list(map(derived, new)), "After one more write")
        if "view" in causes:
            require_views(state, rows + list(map(derived, new)))
        if "constraint" in causes:
            try:
                _insert(state, changed, [new[0] | {role: cap + (Decimal("0.01") if role == "amount" else 1)}])
            except StatementError:
                pass
            else:
                raise Unmet(f"{facts} now accepts a value above {cap}.")
        return f"{old} is now {after.name} {after.type}, and all that depends on it still works."

    loose = tuple(column.name for own, column in columns.items() if own in (role, "derived"))
    own = MayChange(rows=True, columns=True, properties=(*_FEATURES, limit), definitions=loose)
    may = {facts.name: own} | {view: MayChange(rows=True) for view in (detail, areas) if use}
    stated = {"table": lake.mention(facts), "old": old, "new": after.name, "type": after.type}
    return Problem(stated, {} if "lossy" in causes else may, verify, [(facts, facts.rows)])


def _insert(state: FinalState, table: Draft, rows: list[Values]) -> None:
    cells = (["NULL" if v is None else repr(v) if isinstance(v, str) else str(v) for v in row.values()] for row in rows)
    values = ", ".join(f"({', '.join(own)})" for own in cells)
    state.sql(f"INSERT INTO {table} ({', '.join(table[role] for role in rows[0])}) VALUES {values}")


def _require_output(state: FinalState, view: str, rows: list[Values]) -> None:
    """The rows are by column name, and all differ."""
    found = [tuple(row.items()) for [row] in state.sql(f"SELECT struct(*) FROM {view}") if isinstance(row, Record)]
    same = len(found) == len(rows) and set(found) == {tuple(row.items()) for row in rows}
    require(same, f"After one more write, the view {view} does not return what it used to.")


def solve(engineer: Engineer) -> Script:
    old, new, kind = (engineer.stated[own] for own in ("old", "new", "type"))
    table = yield from engineer.describe(engineer.stated["table"])
    retype, alter = table.types[old] != kind.lower(), f"ALTER TABLE {table}"
    if retype:
        exact = f"try_cast({old} AS {kind}) = try_cast({old} AS DECIMAL(38,10))"
        lost = f"SELECT {table['key']}, {old} FROM {table} WHERE {old} IS NOT NULL AND ({exact}) IS NOT TRUE"
        if found := (yield from engineer.query(lost)):
            yield from engineer.submit(found[0][0])
            return
    properties, views = (yield from engineer.properties(table)), {}
    for view in (yield from engineer.tables()):
        if view.is_view:
            views[view.name] = "SELECT " + (yield from engineer.definition(view.name)).partition(" AS SELECT ")[2]
    word = re.compile(rf"\b{old}\b")
    checks = {key.removeprefix(_CONSTRAINT): text for key, text in properties.items() if key.startswith(_CONSTRAINT)}
    for name in checks:
        yield from engineer.run(f"{alter} DROP CONSTRAINT {name}")
    computed = any(comment.startswith("Generated") for comment in table.comments.values())
    if _MAPPING not in properties and not computed:
        if not retype and not engineer.draw.integer(0, 2):
            yield from engineer.attempt(f"{alter} RENAME COLUMN {old} TO {new}")
        yield from engineer.run(f"{alter} SET TBLPROPERTIES ('{_MAPPING}' = 'name')")
    if retype:
        yield from engineer.run(f"{alter} ADD COLUMN {new} {kind} COMMENT '{table.comments[old]}' AFTER {old}")
        yield from engineer.run(f"UPDATE {table} SET {new} = CAST({old} AS {kind})")
        yield from engineer.run(f"{alter} DROP COLUMN {old}")
    elif error := (yield from engineer.attempt(f"{alter} RENAME COLUMN {old} TO {new}")):
        yield from _rebuild(engineer, table, word.sub(new, error.splitlines()[-1]), properties)
    for name, check in checks.items():
        check = word.sub(new, check.replace(f"CAST({old} AS {kind})", old))
        yield from engineer.run(f"{alter} ADD CONSTRAINT {name} CHECK ({check})")
    for name, query in views.items():
        head, _, tail = query.replace("SELECT *", f"SELECT {', '.join(table.types)}").partition(f" FROM {table} ")
        if tail and (word.search(head) or word.search(tail)):
            start = engineer.draw.choice(["ALTER VIEW", "CREATE OR REPLACE VIEW"])
            query = f"{word.sub(f'{new} AS {old}', head)} FROM {table} {word.sub(new, tail)}"
            yield from engineer.run(f"{start} {name} AS {query}")
    yield from engineer.submit()


def _rebuild(engineer: Engineer, table: Described, generated: str, properties: dict[str, str]) -> Steps[None]:
    """`generated` is `column -> expression`, as Delta's error gives it."""
    computed, _, expression = generated.partition(" -> ")
    columns = ", ".join(
        f"{engineer.stated['new'] if name == engineer.stated['old'] else name} {kind.upper()}"
        + f" GENERATED ALWAYS AS ({expression})" * (name == computed)
        + f" COMMENT {table.comments[name]!r}" * (table.comments[name] != "NULL")
        for name, kind in table.types.items()
    )
    comment = next(own.comment for own in (yield from engineer.tables()) if own.name == table.name)
    kept = ", ".join(f"'{key}' = '{text}'" for key, text in properties.items() if key == _MAPPING or "." not in key)
    version = yield from engineer.value(f"SELECT max(version) FROM (DESCRIBE HISTORY {table})")
    yield from engineer.run(f"CREATE OR REPLACE TABLE {table} ({columns}) COMMENT '{comment}' TBLPROPERTIES ({kept})")
    yield from engineer.run(f"INSERT INTO {table} SELECT * FROM {table} VERSION AS OF {version}")


FAMILY = Operation(
    name="column_change",
    title="Rename and retype a column that others depend on",
    causes={"constraint": 1, "generated": 1, "text": 1, "lossy": 1, "view": 2},
    combinations=[("constraint", "view"), ("text", "constraint")],
    unseen_combinations=[("generated", "view"), ("generated", "constraint", "view")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"rename_column": r"(?i)\bRENAME\s+COLUMN\b", "try_cast": r"(?i)\btry_cast\b"},
    plant=plant,
    solve=solve,
).family()
