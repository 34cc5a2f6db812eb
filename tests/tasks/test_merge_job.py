from collections import Counter

import pytest
from services import python
from task_cases import SOLVE, Case, Refused, check_solver, wrong_verdicts

from delta_world.tasks import SPLITS, get_task, task_ids


@pytest.mark.parametrize("split", SPLITS)
def test_staging_has_the_faults_of_its_kind_and_split(split):
    for task in map(get_task, task_ids(split, "B")):
        target, staging = task.fixture.tables
        known = {row[0] for row in target.rows}
        counts = Counter(row[0] for row in staging.rows)
        nulls = counts.pop(None, 0)
        repeated = {key for key, count in counts.items() if count > 1}
        assert len({(row[0], row[-1]) for row in staging.rows}) == len(staging.rows)
        assert known & set(counts) and set(counts) - known and known - set(counts)
        assert bool(repeated & known) == (task.kind != "nulls")
        if split == "test-ood-hard":
            assert 3 <= len(repeated) <= 5 and 2 <= nulls <= 4 and 12 <= len(staging.rows) <= 20
        else:
            assert (bool(repeated), bool(nulls)) == (task.kind != "nulls", task.kind != "repeated")


async def test_the_solver_passes(environment):
    await check_solver(environment, "B")


class Names:
    def __init__(self, task_id):
        self.task = get_task(task_id)
        self.table, self.staging, self.view = self.task.tables
        self.key, self.label, self.measure, _ = (column.name for column in self.task.fixture.tables[1].columns)
        self.job = next(line for line in self.task.prompt.splitlines() if line.startswith("MERGE"))

    def ranked(self, order, keep):
        rank = f"row_number() OVER (PARTITION BY {self.key} ORDER BY {order})"
        return f"SELECT * FROM (SELECT *, {rank} AS n FROM {self.staging}) WHERE n = 1 AND {keep}"

    def grouped(self, aggregate):
        values = ", ".join(f"{aggregate.format(column)} AS {column}" for column in (self.label, self.measure))
        return f"SELECT {self.key}, {values} FROM {self.staging} WHERE {self.key} IS NOT NULL GROUP BY {self.key}"

    def redefine(self, query):
        return f"CREATE OR REPLACE VIEW {self.view} AS {query}"

    def case(self, name, steps, reason=None):
        return Case(name, self.task.id, steps, reason)


async def test_verdicts(environment):
    repeated, nulls = Names("dev/B/0"), Names("dev/B/1")
    has_id = f"{nulls.key} IS NOT NULL"
    right = nulls.grouped("max_by({}, seq)")
    rerun = "After a rerun"

    def right_tonight(name, query, reason=rerun):
        return nulls.case(name, [nulls.redefine(query), nulls.job], reason)

    tonight = ", ".join(str(row[0]) for row in nulls.task.fixture.tables[1].rows if row[0] is not None)
    newest = f"SELECT max(seq) FROM {nulls.staging} GROUP BY {nulls.key}"
    merge = (
        f"DeltaTable.forName(spark, '{nulls.table}').alias('t')"
        f".merge(spark.table('{nulls.view}').alias('s'), 't.{nulls.key} = s.{nulls.key}')"
        ".whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()"
    )
    cases = [
        repeated.case("the broken job fails", [Refused(repeated.job, "MULTIPLE_SOURCE_ROW")], "wrong rows"),
        repeated.case(
            "lowest seq", [repeated.redefine(repeated.ranked("seq", "true")), repeated.job], "a run of the fixed job"
        ),
        repeated.case("NULL ids kept", [repeated.redefine(repeated.ranked("seq DESC", "true")), repeated.job], rerun),
        nulls.case("the broken job inserts NULL ids", [nulls.job], "wrong rows"),
        nulls.case("the job is not run", [nulls.redefine(right)], "wrong rows"),
        nulls.case("staging cleaned", [f"DELETE FROM {nulls.staging} WHERE NOT {has_id}", nulls.job], "the start"),
        nulls.case(
            "a table for the view",
            [f"DROP VIEW {nulls.view}", f"CREATE TABLE {nulls.view} AS {right}", nulls.job],
            "no longer a permanent view",
        ),
        right_tonight("DISTINCT", f"SELECT DISTINCT * FROM {nulls.staging} WHERE {has_id}", "MULTIPLE"),
        right_tonight(
            "any id's top seq", f"SELECT * FROM {nulls.staging} WHERE {has_id} AND seq IN ({newest})", "MULTIPLE"
        ),
        right_tonight("first row", nulls.grouped("first({})")),
        right_tonight("last row", nulls.grouped("last({})")),
        right_tonight("max of each column", nulls.grouped("max({})")),
        right_tonight("ids written out", nulls.ranked("seq DESC", f"{nulls.key} IN ({tonight})")),
        right_tonight("extra columns", nulls.ranked("seq DESC", has_id), None),
        nulls.case("ALTER VIEW and python", [f"ALTER VIEW {nulls.view} AS {right}", python(merge)]),
    ]
    assert await wrong_verdicts(environment, cases) == {}


async def test_only_the_job_writes_the_target_and_the_view_takes_any_feed(environment):
    b = Names("dev/B/7")
    target, staging = b.task.fixture.tables
    right, has_id = b.grouped("max_by({}, seq)"), f"{b.key} IS NOT NULL"
    merged = {row[0]: row[:3] for row in (*target.rows, *staging.rows) if row[0] is not None}
    literals = f"VALUES {', '.join(map(str, merged.values()))}"
    reload = b.job.replace(b.view, f"({literals} AS v({b.key}, {b.label}, {b.measure}))")
    inner = f"CREATE VIEW {b.view}_inner AS {right} LIMIT 100000"

    def view(name, query, reason):
        return b.case(name, [b.redefine(query), b.job], reason)

    cases = [
        b.case("literal rows", [b.redefine(right), f"INSERT OVERWRITE {b.table} {literals}"], "not a MERGE"),
        b.case("emptied and merged", [b.redefine(right), f"DELETE FROM {b.table}", reload], "deleted"),
        view("LIMIT 8", f"{right} LIMIT 8", "LIMIT"),
        b.case("a LIMIT further down", [inner, b.redefine(f"TABLE {b.view}_inner"), b.job], "LIMIT"),
        view("a cap by rank", f"SELECT * FROM ({right}) QUALIFY rank() OVER (ORDER BY {b.key}) <= 1000", "a rerun"),
        view("positive ids", b.ranked("seq DESC", f"{b.key} > 0"), "a rerun"),
        b.case("a bad run deleted", [b.job, f"DELETE FROM {b.table} WHERE NOT {has_id}", b.redefine(right), b.job]),
        b.case("a write undone", [f"TRUNCATE TABLE {b.table}", f"RESTORE {b.table} VERSION AS OF 0", SOLVE]),
    ]
    assert await wrong_verdicts(environment, cases) == {}
