"""Make a lookup skip files.

The rows are in no useful order (`scattered`), the column is past the 32 that get statistics (`late_column`), a list
of such columns leaves it out (`left_out`), it joined that list after most files were written (`old_files`), or the
query reads a view, where the name stands for another column of another table (`renamed`).
"""

import hashlib
import re
from collections.abc import Mapping, Sequence

from delta_world.tasks.checks import require
from delta_world.tasks.engineer import Engineer
from delta_world.tasks.families.clustering import _most_rows_read
from delta_world.tasks.lakehouse import Lakehouse, Values
from delta_world.tasks.lakehouse.domains import ROLES
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState
from delta_world.workspace.fixture import Column

_REQUESTS = (
    "Ticket: lookups by {column} in {table} read every file. Please make them read less.",
    "hey, SELECT * FROM {table} WHERE {column} = ... scans the lot just to find one row. can you speed it up?",
    "[ALERT] full_scan: source={table} filter={column} files_pruned=few. Runbook action: restore file skipping.",
    "Support searches {table} for one {column} at a time, and callers are left waiting while it reads everything.",
    "Cost review: our dearest query is an equality filter on {column} against {table}. Cut what it reads.",
    "I thought Delta skipped files by itself? Whatever {column} I ask {table} for, it seems to go through all of it.",
    "Filter on {column}, source {table}: no pruning. Fix.",
    "Severity 3. Summary: point queries time out. Object: {table}. Predicate: {column} = <value>. Wanted: skipping.",
    "Morning! The app fetches rows of {table} by {column}, and the profile shows a near-full scan. Mind having a look?",
    "Dear platform team, finding a single {column} in {table} takes far too long. We would be grateful for a remedy.",
    "pls make {column} lookups on {table} stop reading the whole thing",
    "Change request: queries that select one {column} from {table} are to benefit from data skipping.",
)
_RULES = (
    "For any value, the files that min/max statistics cannot rule out must hold at most {percent}% of the rows, and "
    "new files must get those statistics too. You may rewrite files and change clustering in the table that holds "
    "the data. Touch its statistics settings only if they leave the column out; columns that have statistics must "
    "keep them.",
    "Target: whatever the value, skipping by min/max statistics leaves no more than {percent}% of the rows to read. "
    "The order of the stored rows and the clustering keys are yours to change. The settings for statistics may "
    "change only if they do not cover the column. They must cover it in the end, and no other column may lose its "
    "statistics.",
    "Done means that no value matches the min/max ranges of files with over {percent}% of the rows, and that future "
    "writes record those ranges. Reordering and reclustering the underlying table are allowed. If its statistics "
    "settings already include the column, leave them be; and never take statistics away from another column.",
)
_REFERENCES = ("invoice_no", "receipt_no", "case_no", "voucher_no", "docket_no", "audit_ref", "statement_no")
_LIST, _COUNT = "delta.dataSkippingStatsColumns", "delta.dataSkippingNumIndexedCols"
_ROWS = 2600
"""With a checksum each, enough for six or more files of the size that OPTIMIZE makes."""


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    asked, other = lake.draw.sample(_REFERENCES, 2)
    percent = lake.draw.choice([25, 30] if lake.hard else [30, 35, 40])
    draw = lake.hidden.branch(" ".join(causes))
    column, decoy = (other, asked) if "renamed" in causes else (asked, other)

    columns = [(role, own) for role, own in lake.fact_columns.items() if role in ROLES]
    columns += [("decoy", Column(decoy, "BIGINT")), ("checksum", Column("checksum", "STRING"))]
    columns += lake.filler_columns(draw.integer(23, 26), "wide").items()
    place = draw.integer(32, len(columns)) if "late_column" in causes else draw.integer(11, 31)
    columns.insert(place, ("wanted", Column(column, "BIGINT")))
    lake.fact_columns = dict(columns)

    listed = [lake.fact_columns[role].name for role in ("day", *draw.sample(["key", "party", "item", "time"], 2))]
    listed += [decoy] if "renamed" in causes else []
    with_list = {_LIST: ",".join([*listed, column])}
    properties = {} if "late_column" in causes else draw.choice([{}, with_list])
    if "left_out" in causes or "old_files" in causes:
        properties = {_LIST: ",".join(listed)}
    clustered = "scattered" in causes and (len(causes) > 1 or draw.in_turn([True, False]))
    rows = lake.fact_rows = _rows(lake, scattered="scattered" in causes or set(causes) == {"renamed"})

    plural = lake.domain.facts.plural
    name = lake.name("core", lake.draw.choice(["{}", "fct_{}", "all_{}"]).format(plural))
    stored = name + draw.choice(["_v2", "_base", "_store"]) if "renamed" in causes else name
    layout = {"properties": properties, "clustered_by": "day" if clustered else None}
    facts = lake.draft("facts", stored, f"Cleaned {plural}, one row each", lake.fact_columns, **layout)
    old = len(rows) if clustered else len(rows) * 7 // 8
    facts.commit("create", rows[:old], files=7, job="initial_load")
    if "old_files" in causes:
        facts.alter(with_list, job="tune_tables")
    if not clustered:
        facts.append(rows[old:], job=f"load_{plural}")
    if "renamed" in causes:
        shown = ", ".join(facts[role] for role in facts.columns if role in ROLES)
        lake.view("front", name, f"SELECT {shown}, {column} AS {asked}, {decoy} AS former_{asked} FROM {facts}")

    names = [own.name for own in facts.columns.values()]
    before = _indexed(names, facts.properties)

    def verify(state: FinalState, answer: str | None) -> str:
        now = facts_of(state, facts)
        after = _indexed(names, now.properties)
        require(column in after, f"New files of {facts} would get no statistics for {column}.")
        # A file has no range for a column of NULLs, so only those that are always filled are looked for.
        filled = before & {facts[role] for role in facts.columns if role in ROLES}
        lost = before - after | {own for file in now.files if file.rows for own in filled - file.minimum.keys()}
        require(not lost, f"These columns lost their statistics: {', '.join(sorted(lost))}.")
        read = _most_rows_read(now.files, column)
        reads = f"A filter on {column} reads up to {read / len(rows):.1%} of the rows of {facts}"
        require(100 * read <= percent * len(rows), f"{reads}, more than {percent}%.")
        return f"{reads}, within {percent}%."

    may = MayChange(clustering=True, properties=() if column in before else (_LIST, _COUNT))
    return Problem({"table": name, "column": asked, "percent": str(percent)}, {facts.name: may}, verify)


def _rows(lake: Lakehouse, scattered: bool) -> list[Values]:
    """In the order of their days. They borrow most values from a few full rows, which are slow to make."""
    draw, few = lake.hidden, lake.fact_rows
    wanted, decoys = (range(start, start + 3 * _ROWS, 3) for start in draw.sample(range(10_000, 90_000, 9_000), 2))
    pairs = zip(draw.shuffled(wanted) if scattered else wanted, draw.shuffled(decoys), strict=True)
    return [
        few[n * len(few) // _ROWS]
        | {"key": few[0]["key"] + n, "wanted": value, "decoy": decoy}
        | {"checksum": hashlib.sha256(f"{value} {decoy}".encode()).hexdigest()}
        for n, (value, decoy) in enumerate(pairs)
    ]


def _indexed(columns: Sequence[str], properties: Mapping[str, str]) -> set[str]:
    """The columns, none of them a struct, for which a new file gets statistics."""
    if _LIST in properties:
        return set(re.findall(r"\w+", properties[_LIST].lower()))
    count = int(properties.get(_COUNT, 32))
    return set(columns if count < 0 else columns[:count])


def solve(engineer: Engineer) -> Script:
    name, column = engineer.stated["table"], engineer.stated["column"]
    if any(own.is_view for own in (yield from engineer.tables()) if own.name == name):
        [(column, name)] = re.findall(rf"(\w+) AS {column}\b.* FROM (\S+)", (yield from engineer.definition(name)))
    detail = f"SELECT clusteringColumns, numFiles, properties FROM (DESCRIBE DETAIL {name})"
    [[keys, _, settings]] = yield from engineer.query(detail)
    table = yield from engineer.describe(name)
    properties = dict(re.findall(r"([\w.]+): ([\w,]*\w)", settings))
    ranges = f"SELECT min({column}), max({column}), count(*) FROM {table} GROUP BY _metadata.file_path"
    zorder = keys == "[]" and engineer.draw.integer(0, 1)
    arrange = f"OPTIMIZE {table} ZORDER BY ({column})" if zorder else f"ALTER TABLE {table} CLUSTER BY ({column})"
    if column in _indexed(list(table.types), properties):
        found = yield from engineer.query(ranges)
        if max(int(row[0]) for row in found) > min(int(row[1]) for row in found):
            yield from engineer.history(table)
    else:
        if not engineer.draw.integer(0, 2):
            yield from engineer.attempt(arrange)
        wider = f"'{_COUNT}' = '{len(table.types)}'"
        if _LIST in properties:
            wider = f"'{_LIST}' = '{properties[_LIST]},{column}'"
        yield from engineer.run(f"ALTER TABLE {table} SET TBLPROPERTIES ({wider})")
    yield from engineer.run(arrange)
    if not zorder:
        yield from engineer.run(f"OPTIMIZE {table}" if keys == "[]" else f"OPTIMIZE {table} FULL")
    if engineer.draw.integer(0, 1):
        yield from engineer.query(ranges)
    yield from engineer.submit()


FAMILY = Operation(
    name="file_skipping",
    title="Make a lookup skip files",
    causes={"scattered": 1, "late_column": 1, "left_out": 1, "old_files": 1, "renamed": 2},
    combinations=[("renamed", "late_column"), ("left_out", "scattered"), ("renamed", "old_files")],
    unseen_combinations=[("renamed", "left_out", "scattered"), ("late_column", "scattered")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={"order_rows": r"(?i)\bZORDER\b|\bCLUSTER\s+BY\b", "statistics_settings": r"(?i)\bdelta\.dataSkipping"},
    plant=plant,
    solve=solve,
).family()
