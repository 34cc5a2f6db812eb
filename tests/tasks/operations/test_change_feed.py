from operation_cases import Planted
from task_cases import SOLVE, wrong_verdicts


def merge(task, changes, rest=""):
    columns = [*(column.name for column in task.lake.tables["parties"].columns.values()), "{flag}"]
    return (
        f"MERGE INTO {{copy}} t USING ({changes}) s ON t.{{parties[key]}} = s.{{parties[key]}}"
        f" WHEN MATCHED THEN UPDATE SET {', '.join(f'{column} = s.{column}' for column in columns)}"
        f" WHEN NOT MATCHED THEN INSERT ({', '.join(columns)}) VALUES (s.{', s.'.join(columns)}) {rest}"
    )


def record(task):
    return f"UPDATE {{bookmarks}} SET {{bookmarks[version]}} = {task.lake.tables['parties'].version}"


def from_the_bookmark(task):
    reached = max(row["version"] for row in task.lake.tables["bookmarks"].rows)
    return (
        f"SELECT *, _change_type = 'delete' AS {{flag}} FROM table_changes('{{parties}}', {reached + 1}) QUALIFY"
        " row_number() OVER (PARTITION BY {parties[key]} ORDER BY _commit_version DESC, _change_type) = 1"
    )


async def test_right_and_wrong_routes(environment):
    updates, deletes, gap, bookmark = (Planted("change_feed", k) for k in ("updates", "deletes", "gap", "bookmark"))
    current = "SELECT *, false AS {flag} FROM {parties}"
    flag_the_rest = "WHEN NOT MATCHED BY SOURCE AND t.{parties[key]} < 900 THEN UPDATE SET {flag} = true"
    own = " WHERE reader = '{copy}'"
    cases = [
        updates.passes("an upsert of the source", merge(updates, current), record(updates) + own),
        deletes.passes("the feed with pre-images", merge(deletes, from_the_bookmark(deletes)), record(deletes) + own),
        gap.fails(
            "only the latest version", merge(gap, current, flag_the_rest), record(gap) + own, reason="wrong rows"
        ),
        bookmark.fails("the bookmark trusted", merge(bookmark, from_the_bookmark(bookmark)), reason="3 missing"),
        updates.fails("every reader's bookmark", merge(updates, current), record(updates), reason="2 missing"),
        updates.fails("flagged rows removed", SOLVE, "DELETE FROM {copy} WHERE {flag}", reason="0 unexpected"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
