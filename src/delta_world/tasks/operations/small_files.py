"""Get rid of a table's small files, and keep them from coming back.

They come from many appends of one file (`trickle`), from appends of many files (`bursts`), or from a partition for
each day (`partitions`), which may have to stay because a job depends on it (`needed`). Or the name is a view's, and
only one of the tables behind it has them (`behind_view`).
"""

import re
from dataclasses import replace
from datetime import timedelta

from delta_world.tasks.checks import require
from delta_world.tasks.engineer import Engineer, Steps
from delta_world.tasks.lakehouse import Draft, Lakehouse
from delta_world.tasks.lakehouse.domains import ROLES
from delta_world.tasks.operation import Causes, Operation, Problem, facts_of, require_named, require_not_rewritten
from delta_world.tasks.script import Script
from delta_world.tasks.unchanged import MayChange
from delta_world.workspace.final_state import FinalState

_REQUESTS = (
    "Ticket: reading {table} opens far too many small files. Please fix that for good.",
    "hey, queries on {table} crawl through a heap of tiny files. can you tidy up, and stop it happening again?",
    "[ALERT] small_files: object={table} avg_file_size=low. Runbook action: reduce the file count, prevent a relapse.",
    "The storage bill shows lots of requests for very little data, mostly from reads of {table}. Sort out its files.",
    "Dear platform team, every scan of {table} touches dozens of files of a few rows. We ask for a lasting remedy.",
    "There's hardly any data in {table}, yet it is slow to open. Too many files, I'm told, and more every day. Help?",
    "Too many small files under {table}. Fix and prevent.",
    "Severity 3. Summary: file count keeps growing. Affected: {table}. Wanted: few files, now and in future.",
    "Morning! The health check ranks {table} worst for fragmentation. Mind cleaning it up so that it stays clean?",
    "Handover note: I never got round to the small-file problem of {table}. It's yours now.",
    "pls deal with all the tiny files in {table}, and not just for today",
    "Change request: consolidate the data files that are read for {table}, and keep them consolidated.",
)
_RULES = (
    "A table may have at most {limit} live files; leave alone any that complies. If partitioning makes that "
    "impossible, replace it by clustering on the same column, unless the table documents that a job depends on it: "
    "then keep it, leave one file per partition, and submit only that job's name. Also enable one remedy on the "
    "table, not both: auto compaction if its appends add one file each, optimized writes if they add several.",
    "Bring whichever table is over {limit} live files down to that, and touch no other. Where partitions stand in "
    "the way, cluster by their column instead. But if a comment or property says that a job needs them, they stay, "
    "with one file each, and your answer is just that job's name. For the future, switch on exactly one table "
    "setting: optimized writes where an append makes several files, auto compaction where it makes one.",
    "The limit is {limit} live files a table, and tables within it stay as they are. Partitioning that rules this "
    "out gives way to clustering on that column, except where the table's metadata says a job relies on it; in that "
    "case get each partition to one file and answer with that job alone. Appends of a single file call for the "
    "table's auto compaction, appends of several for its optimized writes: turn on only the one that fits.",
)
_JOBS = ("ledger_export", "partner_feed", "tax_extract", "archive_sync", "audit_pull", "billing_copy")
_COMPACT, _COMBINE = "delta.autoOptimize.autoCompact", "delta.autoOptimize.optimizeWrite"


def plant(lake: Lakehouse, causes: Causes) -> Problem:
    limit, draw, plural = lake.draw.integer(4, 6), lake.hidden.branch(" ".join(causes)), lake.domain.facts.plural
    needed, partitioned = "needed" in causes, "needed" in causes or "partitions" in causes
    dependent, reader = draw.sample(_JOBS, 2)
    columns = {role: column for role, column in lake.fact_columns.items() if role in ROLES}
    columns["key"] = replace(columns["key"], nullable=False)
    name = lake.name("core", lake.draw.choice(["{}", "fct_{}", "all_{}"]).format(plural))
    facts = lake.draft("facts", name, f"Cleaned {plural}, one row each", columns)
    stated = {"table": lake.mention(facts), "limit": str(limit)}

    if "behind_view" in causes:
        parts = draw.shuffled(draw.choice([("online", "offline"), ("direct", "agency"), ("domestic", "foreign")]))
        sound = lake.draft("sound", f"{name}_{parts[0]}", f"Cleaned {plural}, the {parts[0]} ones", columns)
        sound.commit("create", lake.fact_rows, files=draw.integer(2, limit), job="initial_load")
        facts.name, facts.comment = f"{name}_{parts[1]}", f"Cleaned {plural}, the {parts[1]} ones"
        lake.view("whole", name, " UNION ALL ".join(sorted(f"SELECT * FROM {own}" for own in (sound, facts))))
    facts.partitioned_by = ("day",) if partitioned else ()
    facts.properties = {"read_by": f"{reader}, through SQL"} | draw.choice([{}, {"delta.enableChangeDataFeed": "true"}])
    facts.properties["delta.constraints.positive_units"] = f"{facts['quantity']} > 0"
    if needed and draw.integer(0, 1):
        facts.comment += f". The job {dependent} depends on its partition folders"
    elif needed:
        facts.properties[draw.choice(["layout_note", "caution"])] = f"The job {dependent} depends on the partitions"
    elif partitioned and draw.integer(0, 1):
        facts.properties["layout_note"] = f"Partitioned for {dependent}, which has since been retired"
    _write(lake, facts, "bursts" in causes, needed)
    partitions = len({row["day"] for row in facts.rows})
    remedy, other = (_COMBINE, _COMPACT) if "bursts" in causes else (_COMPACT, _COMBINE)

    def verify(state: FinalState, answer: str | None) -> str:
        now, most = facts_of(state, facts), partitions if needed else limit
        require(len(now.files) <= most, f"{facts} has {len(now.files)} files, more than {most}.")
        if partitioned and not needed:
            require(tuple(map(str.lower, now.clustering)) == (facts["day"],), f"{facts} is not clustered by its day.")
        on = {key for key in (remedy, other) if now.properties.get(key, "").lower() == "true"}
        require(on == {remedy}, f"{facts} needs {remedy}, and not {other}.")
        if "behind_view" in causes:
            require_not_rewritten(state, sound)
        if needed:
            require_named(answer, [dependent], _JOBS)
        return f"{facts} has few enough files ({len(now.files)}), and {remedy} is on."

    moves = partitioned and not needed
    may = MayChange(clustering=moves, partitioning=moves, properties=(_COMPACT, _COMBINE))
    return Problem(stated, {facts.name: may}, verify)


def _write(lake: Lakehouse, facts: Draft, bursts: bool, needed: bool) -> None:
    """Some twenty files in all."""
    draw, days = lake.hidden, lake.days[-4:]
    earlier = [days[0] - timedelta(days=n) for n in range(draw.integer(8, 11) if bursts or needed else 15, 0, -1)]
    rows = [row for day in earlier for row in lake.new_facts(2, day)]
    facts.commit("create", rows, time=lake.night_after(earlier[-1]), job="initial_load")
    for day in days:
        files = draw.integer(4, 6) if bursts else 1
        appends = 1 if bursts else draw.integer(4, 6) if not facts.partitioned_by else 3 if needed else 1
        for n in range(appends):
            time, job = lake.night_after(day) + timedelta(minutes=15 * n), f"load_{lake.domain.facts.plural}"
            facts.append(lake.new_facts(2 * files, day), files=files, time=time, job=job)
    lake.fact_rows = facts.rows + (lake.fact_rows if "sound" in lake.tables else [])


def solve(engineer: Engineer) -> Script:
    mention, limit, answer = engineer.stated["table"], int(engineer.stated["limit"]), None
    listing = yield from engineer.tables()
    names = [t.name for t in listing if mention in (t.name, f"the table of {t.comment.lower().partition(',')[0]}")]
    if any(own.is_view for own in listing if own.name in names):
        names = re.findall(r"FROM (\S+)", (yield from engineer.definition(mention)))
    for name in names:
        detail = f"SELECT numFiles, sizeInBytes, partitionColumns FROM (DESCRIBE DETAIL {name})"
        [[files, _, partitions]] = yield from engineer.query(detail)
        if int(files) > limit:
            answer = yield from _mend(engineer, name, partitions.strip("[]"))
    yield from engineer.submit(answer or "done")


def _mend(engineer: Engineer, table: str, partition: str) -> Steps[str | None]:
    """Gives the job that depends on the partitions, if one does."""
    writes = yield from engineer.query(
        "SELECT operation, count(*) AS commits, max(int(operationMetrics.numFiles)) AS most_files, "
        f"max(version) AS latest FROM (DESCRIBE HISTORY {table}) GROUP BY operation"
    )
    [(most, latest)] = [row[2:] for row in writes if row[0] == "WRITE"]
    remedy = f"'{_COMPACT if most == '1' else _COMBINE}' = 'true'"
    definition = (yield from engineer.definition(table)) if partition else ""
    dependent = re.search(r"job (\w+) depends", definition)
    if partition and not dependent:
        if not engineer.draw.integer(0, 2):
            yield from engineer.attempt(f"ALTER TABLE {table} CLUSTER BY ({partition})")
        definition = definition.replace("CREATE", "CREATE OR REPLACE", 1).replace("PARTITIONED BY", "CLUSTER BY")
        yield from engineer.run(f"{definition[:-1]}, {remedy})".replace("( ", "("))
        yield from engineer.run(f"INSERT INTO {table} SELECT * FROM {table} VERSION AS OF {latest}")
    else:
        for statement in engineer.draw.shuffled(["OPTIMIZE {}", f"ALTER TABLE {{}} SET TBLPROPERTIES ({remedy})"]):
            yield from engineer.run(statement.format(table))
    files = yield from engineer.value(f"SELECT numFiles FROM (DESCRIBE DETAIL {table})")
    if not dependent and int(files) > int(engineer.stated["limit"]):
        yield from engineer.run(f"OPTIMIZE {table}")
    return dependent[1] if dependent else None


FAMILY = Operation(
    name="small_files",
    title="Get rid of small files for good",
    causes={"trickle": 1, "bursts": 1, "partitions": 1, "needed": 1, "behind_view": 2},
    combinations=[("partitions", "bursts"), ("behind_view", "needed"), ("behind_view", "bursts")],
    unseen_combinations=[("needed", "bursts"), ("behind_view", "partitions", "bursts"), ("behind_view", "partitions")],
    requests=_REQUESTS,
    rules=_RULES,
    habits={
        "optimize": r"(?i)\bOPTIMIZE\b",
        "auto_optimize": r"(?i)\bautoOptimize\b",
        "cluster_by": r"(?i)\bCLUSTER\s+BY\b",
    },
    plant=plant,
    solve=solve,
).family()
