from operation_cases import Planted
from task_cases import SOLVE, wrong_verdicts

TOTALS = (
    "SELECT {facts[day]}, {group}, count(*) AS {daily[count]}, sum({facts[quantity]}) AS {daily[quantity]},"
    " sum({facts[amount]}) AS {daily[total]} FROM {detail} GROUP BY ALL"
)
REBUILD = f"INSERT OVERWRITE {{daily}} {TOTALS}"


def redefine(task, old, new):
    return "CREATE OR REPLACE VIEW {detail} AS " + task.lake.views["detail"].query.replace(old, new)


def dimension(task):
    return next(table for table in task.lake.tables.values() if "changed" in table.columns)


async def test_right_and_wrong_routes(environment):
    kinds = ("stale", "cents", "fan_out", "inner_join", "null_filter")
    stale, cents, fan_out, inner_join, null_filter = (Planted("wrong_report", kind) for kind in kinds)
    members = dimension(fan_out)
    newest = f"SELECT * FROM {members} QUALIFY rank() OVER (PARTITION BY {members['key']} ORDER BY changed_on DESC) = 1"
    condition = null_filter.lake.views["detail"].query.partition(" WHERE ")[2]
    listed = str(null_filter.lake.domain.statuses[:-1])[1:-1]
    whitelist = f"f.{{facts[status]}} IS NULL OR f.{{facts[status]}} IN ({listed})"
    by_size = "UPDATE {facts} SET {facts[amount]} = {facts[amount]} / 100 WHERE {facts[amount]} >= 500"
    view = inner_join.lake.views["detail"].query
    cases = [
        stale.passes("emptied and filled", "TRUNCATE TABLE {daily}", f"INSERT INTO {{daily}} {TOTALS}"),
        fan_out.passes("overwritten with the newest rows", f"INSERT OVERWRITE {members} {newest}", REBUILD),
        fan_out.fails("hidden by the view", redefine(fan_out, str(members), f"({newest})"), REBUILD, reason="changed"),
        cents.fails("every large amount divided", by_size, REBUILD, reason="wrong rows"),
        inner_join.fails("not rebuilt", redefine(inner_join, " JOIN ", " LEFT JOIN "), reason="wrong rows"),
        inner_join.fails("only the report is mended", SOLVE, f"ALTER VIEW {{detail}} AS {view}", reason="On new data"),
        null_filter.fails("known statuses", redefine(null_filter, condition, whitelist), REBUILD, reason="On new data"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
