from operation_cases import Planted
from task_cases import submit, wrong_verdicts


def bad_version(task):
    return next(n for n, commit in enumerate(task.lake.tables["facts"].commits) if commit.job == task.stated["job"])


def versions(task):
    return (f"{{facts}} VERSION AS OF {bad_version(task) + offset}" for offset in (-1, 0))


async def test_right_and_wrong_routes(environment):
    deleted, updated, undone, spread = (Planted("undo_write", k) for k in ("deleted", "updated", "undone", "spread"))
    jobs = " ".join(commit.job for commit in undone.lake.tables["facts"].commits)
    give_back = "INSERT INTO {{facts}} SELECT * FROM {} EXCEPT SELECT * FROM {}".format
    set_back = (
        "MERGE INTO {{facts}} t USING (SELECT * FROM {} EXCEPT SELECT * FROM {}) s"
        " ON t.{{facts[key]}} = s.{{facts[key]}} WHEN MATCHED THEN UPDATE SET {{facts[amount]}} = s.{{facts[amount]}}"
    ).format
    cases = [
        deleted.passes("the difference of two versions", give_back(*versions(deleted))),
        deleted.fails("restore", f"RESTORE {{facts}} TO VERSION AS OF {bad_version(deleted) - 1}", reason="wrong rows"),
        updated.fails("a later correction is lost", set_back(*versions(updated)), reason="wrong rows"),
        undone.fails("given back twice", give_back(*versions(undone)), reason="wrong rows"),
        undone.fails("every job named", submit(jobs), reason="also names"),
        spread.fails("the other table restored", "RESTORE {parties} TO VERSION AS OF 0", reason="wrong rows"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
