from operation_cases import Planted
from task_cases import wrong_verdicts

SET = "ALTER TABLE {{facts}} SET TBLPROPERTIES (delta.dataSkipping{})".format
ANALYZE = "ANALYZE TABLE {facts} COMPUTE DELTA STATISTICS"


async def test_right_and_wrong_routes(environment):
    kinds = ("scattered", "late_column", "left_out", "old_files", "renamed")
    scattered, late, left_out, old_files, renamed = (Planted("file_skipping", kind) for kind in kinds)
    in_ranges = "INSERT OVERWRITE {facts} SELECT /*+ REPARTITION_BY_RANGE(6, {column}) */ * FROM {facts}"
    cases = [
        old_files.passes("rewritten in ranges", in_ranges),
        late.passes("statistics for every column", SET("NumIndexedCols = '-1'"), ANALYZE),
        late.fails("only new files get them", SET("NumIndexedCols = 40"), reason="reads up to 100"),
        left_out.fails("the list outranks the count", SET("NumIndexedCols = 40"), reason="no statistics"),
        left_out.fails("the list replaced", SET("StatsColumns = '{column}'"), reason="lost their statistics"),
        scattered.fails("the old clustering stays", "ALTER TABLE {facts} CLUSTER BY ({column})", reason="reads up to"),
        renamed.fails("the column of that name", "OPTIMIZE {facts} ZORDER BY ({column})", reason="reads up to"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
