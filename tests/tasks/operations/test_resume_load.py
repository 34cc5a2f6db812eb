from operation_cases import Planted
from services import python
from task_cases import wrong_verdicts

MISSING = "INSERT INTO {facts} SELECT s.* FROM {staging} s LEFT ANTI JOIN {facts} t USING ({facts[key]})"
AFRESH = "INSERT INTO {facts} REPLACE WHERE {facts[day]} = '%s' SELECT * FROM {staging}"


def mark(task):
    return f"UPDATE {{control}} SET state = '{task.lake.tables['control'].rows[0]['state']}'"


def as_the_job(task, ahead):
    """Append every batch of which the table has no row, with the last batch's number plus `ahead` as txnVersion."""
    facts, staging = task.lake.tables["facts"], task.lake.tables["staging"]
    rows = f"spark.table('{staging}').join(spark.table('{facts}'), '{facts['batch']}', 'left_anti')"
    options = f"txnAppId='{task.stated['job']}', txnVersion={staging.rows[-1]['batch'] + ahead}"
    return python(f"{rows}.write.mode('append').options({options}).saveAsTable('{facts}')")


async def test_right_and_wrong_routes(environment):
    kinds = ("stopped", "partial", "skipped", "pruned", "revised")
    stopped, partial, skipped, pruned, revised = (Planted("resume_load", kind) for kind in kinds)
    afresh = AFRESH % stopped.lake.tables["staging"].rows[0]["day"]
    cases = [
        partial.passes("the missing ids", MISSING, mark(partial)),
        skipped.passes("as the job, in Python", as_the_job(skipped, 0), mark(skipped)),
        skipped.fails("a used txnVersion", as_the_job(skipped, -3), mark(skipped), reason=" 0 unexpected"),
        skipped.fails("a future txnVersion", as_the_job(skipped, 1), mark(skipped), reason="would be skipped"),
        stopped.fails("another job's edits are lost", afresh, reason="2 missing, 2 unexpected"),
        pruned.fails("deleted rows come back", MISSING, reason=": 0 missing"),
        revised.fails("the old revision stays", MISSING, reason="wrong rows"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
