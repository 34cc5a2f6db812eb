from operation_cases import VACUUM_NOW, Planted
from task_cases import submit, wrong_verdicts


async def test_right_and_wrong_routes(environment):
    free, retention, clone, archive, hold = (
        Planted("free_storage", kind) for kind in ("free", "retention", "clone", "archive", "hold")
    )
    references = " ".join(row["reference"] for row in hold.lake.tables["holds"].rows)
    in_hours = f"'delta.deletedFileRetentionDuration' = '{24 * int(retention.stated['days'])} hours'"
    vacuum, vacuum_now = "VACUUM {facts}", VACUUM_NOW.format("{facts}")
    replace = (
        f"CREATE OR REPLACE TABLE {{copy}} COMMENT '{clone.lake.tables['copy'].comment}' AS SELECT * FROM {{copy}}"
    )
    cases = [
        retention.passes("in hours", f"ALTER TABLE {{facts}} SET TBLPROPERTIES ({in_hours})", vacuum_now),
        clone.passes("the clone replaced", replace, vacuum),
        retention.fails("nothing is old enough", vacuum, reason="still have their files"),
        free.fails("recent history too", "OPTIMIZE {facts}", vacuum_now, reason="lost versions of the last"),
        clone.fails("the clone broken", vacuum, reason="can no longer be read"),
        free.fails("a copy rewritten", "INSERT OVERWRITE {copy} SELECT * FROM {copy}", vacuum, reason="without need"),
        archive.fails("the latest version kept", "INSERT INTO {archive} TABLE {facts}", vacuum, reason="wrong rows"),
        hold.fails("the hold ignored", vacuum, reason="can no longer be read"),
        hold.fails("every hold named", submit(references), reason="also names"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
