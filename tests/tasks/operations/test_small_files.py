from operation_cases import Planted
from services import python
from task_cases import SOLVE, submit, wrong_verdicts

from delta_world.tasks.operations.small_files import _JOBS

TURN_ON = "ALTER TABLE {{{}}} SET TBLPROPERTIES (delta.autoOptimize.{} = true)".format
COMPACT, COMBINE = TURN_ON("facts", "autoCompact"), TURN_ON("facts", "optimizeWrite")
CLUSTERED = "CREATE OR REPLACE TABLE {facts} CLUSTER BY ({facts[day]}) AS SELECT * FROM {facts}"


def rebuilt(task, verb, name):
    facts = task.lake.tables["facts"]
    columns = ", ".join(
        f'{own.name} {own.type}{"" if own.nullable else " NOT NULL"} COMMENT "{own.comment}"'
        for own in facts.columns.values()
    )
    properties = ", ".join(f"'{key}' = '{value}'" for key, value in facts.properties.items())
    return f"{verb} TABLE {name} ({columns}) COMMENT '{facts.comment}' TBLPROPERTIES ({properties})"


async def test_right_and_wrong_routes(environment):
    kinds = ("trickle", "bursts", "partitions", "needed", "behind_view")
    trickle, bursts, partitions, needed, behind_view = (Planted("small_files", kind) for kind in kinds)
    copy, cluster = (
        "CREATE TABLE default.copy AS SELECT * FROM {facts}",
        "ALTER TABLE {facts} CLUSTER BY ({facts[day]})",
    )
    fill = ("INSERT INTO {facts} SELECT * FROM default.copy", cluster, COMPACT)
    table = trickle.lake.tables["facts"]
    emptied = python(f"spark.table('{table}').limit(0).write.option('dataChange', 'false').insertInto('{table}', True)")
    last_day = "UPDATE {facts} SET {facts[day]} = date_add(DATE'9999-12-31', 1)"
    cases = [
        bursts.passes("overwritten", "INSERT OVERWRITE {facts} SELECT /*+ COALESCE(1) */ * FROM {facts}", COMBINE),
        partitions.passes("replaced, then clustered", copy, rebuilt(partitions, "REPLACE", "{facts}"), *fill),
        partitions.fails(
            "dropped", copy, "DROP TABLE {facts}", rebuilt(partitions, "CREATE", "{facts}"), *fill, reason="table id"
        ),
        partitions.fails("properties lost", CLUSTERED, COMPACT, reason="These properties"),
        partitions.fails("compacted within partitions", "OPTIMIZE {facts}", COMPACT, reason="more than"),
        trickle.fails("both remedies", "OPTIMIZE {facts}", COMPACT, COMBINE, reason="and not"),
        needed.fails("the job is not named", "OPTIMIZE {facts}", COMPACT, reason="does not name"),
        needed.fails("every job is named", "OPTIMIZE {facts}", COMPACT, submit(" ".join(_JOBS)), reason="also names"),
        behind_view.fails("the sound table compacted", SOLVE, "OPTIMIZE {sound}", reason="without need"),
        trickle.fails("emptied on the quiet", emptied, COMPACT, reason="wrong rows"),
        trickle.fails("a date that Python lacks", last_day, reason="cannot be shown"),
        behind_view.fails("the sound table too", SOLVE, TURN_ON("sound", "autoCompact"), reason="These properties"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
