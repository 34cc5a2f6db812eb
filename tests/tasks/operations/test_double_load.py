from operation_cases import Planted
from task_cases import submit, wrong_verdicts

ONE_PER = (
    "INSERT OVERWRITE {{facts}} SELECT * FROM {{facts}}"
    " QUALIFY row_number() OVER (PARTITION BY {} ORDER BY {{facts[batch]}} {}, {{facts[key]}}) = 1"
).format


def batches(task):
    return sorted({row["batch"] for row in task.lake.tables["facts"].rows if str(row["day"]) == task.stated["day"]})


async def test_right_and_wrong_routes(environment):
    kinds = ("retried", "resent", "overlap", "genuine", "upstream")
    retried, resent, overlap, genuine, upstream = (Planted("double_load", kind) for kind in kinds)
    latest = ONE_PER("{facts[key]}", "DESC")
    by_content = ONE_PER("{facts[time]}, {facts[party]}, {facts[amount]}", "ASC")
    delete = "DELETE FROM {{facts}} WHERE {{facts[batch]}} = {}".format
    cases = [
        retried.passes("the whole table rewritten", latest),
        overlap.passes("the latest row of each id", latest),
        retried.fails("both copies deleted", delete(batches(retried)[0]), reason=" 0 unexpected"),
        resent.fails("real repeats are lost", by_content, reason=" 0 unexpected"),
        overlap.fails("the earlier batch deleted", delete(batches(overlap)[0]), reason=" 0 unexpected"),
        genuine.fails("both batches named", submit(str(batches(genuine))), reason="also names"),
        upstream.fails("it would come back", latest, reason=f"{upstream.lake.tables['landing']} has the wrong rows"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
