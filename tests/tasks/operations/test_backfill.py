from operation_cases import Planted
from services import python
from task_cases import Refused, wrong_verdicts

PERIOD = "{facts[day]} >= '{first}' AND {facts[day]} <= '{last}'"
REPLACE = f"INSERT INTO {{facts}} REPLACE WHERE {PERIOD} SELECT * FROM "


def overwrite(task, option, value):
    tables = task.lake.tables
    value = value.format_map(task.stated | tables)
    writer = f"spark.table('{tables['approved']}').write.mode('overwrite').option({option!r}, {value!r})"
    return python(f"{writer}.saveAsTable('{tables['facts']}')")


async def test_right_and_wrong_routes(environment):
    kinds = ("emptied", "stray", "reshaped", "moved", "withdrawn")
    emptied, stray, reshaped, moved, withdrawn = (Planted("backfill", kind) for kind in kinds)
    delete, insert = f"DELETE FROM {{facts}} WHERE {PERIOD}", "INSERT INTO {facts} BY NAME SELECT * FROM {approved}"
    mismatch = Refused(REPLACE + "{approved}", "DELTA_REPLACE_WHERE_MISMATCH")
    cases = [
        emptied.passes("replaceWhere in Python", overwrite(emptied, "replaceWhere", PERIOD)),
        emptied.fails("dynamic", overwrite(emptied, "partitionOverwriteMode", "dynamic"), reason=": 0 missing"),
        stray.passes("delete and insert", mismatch, delete, f"{insert} WHERE {PERIOD}"),
        reshaped.fails("not converted", delete, insert, reason="wrong rows"),
        moved.fails("the period alone", REPLACE + "{approved}", reason=": 0 missing"),
        withdrawn.fails("the latest approval", REPLACE + "{other}", reason="wrong rows"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
