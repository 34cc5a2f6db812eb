from operation_cases import VACUUM_NOW, Planted
from task_cases import wrong_verdicts


def lists(task):
    """The table of people that held the address, and the one that never did."""

    def never_held(table):
        return all(row["email"] != task.stated["email"] for rows in table.versions for row in rows)

    return sorted((task.lake.tables[handle] for handle in ("parties", "newsletter")), key=never_held)


def delete(table):
    return f"DELETE FROM {table} WHERE {table['email']} = '{{email}}'"


async def test_right_and_wrong_routes(environment):
    plain, marked, deleted, dropped = (Planted("erasure", kind) for kind in ("plain", "marked", "deleted", "dropped"))
    in_plain, in_marked, in_deleted, in_dropped = (lists(task)[0] for task in (plain, marked, deleted, dropped))
    vacuum = VACUUM_NOW.format
    overwrite = f"INSERT OVERWRITE {in_marked} SELECT * FROM {in_marked} WHERE {in_marked['email']} != '{{email}}'"
    backup = f"CREATE TABLE default.backup USING {{}} AS SELECT * FROM {in_plain}".format
    erase = delete(in_plain), vacuum(in_plain)
    odd = "CREATE TABLE default.odd AS SELECT date_add(DATE'9999-12-31', 1) d, map('a', CAST(X'FF' AS STRING)) m"
    cases = [
        marked.passes("an overwrite", overwrite, vacuum(in_marked)),
        deleted.passes("a compaction", f"OPTIMIZE {in_deleted}", vacuum(in_deleted)),
        marked.fails("no purge", delete(in_marked), vacuum(in_marked), reason="still hold"),
        plain.fails("the default retention", delete(in_plain), f"VACUUM {in_plain}", reason="still hold"),
        plain.fails("a table that never held it", *erase, vacuum("{feed}"), reason="can no longer be read"),
        plain.fails("a backup", backup("delta"), *erase, reason="backup still hold"),
        plain.fails("a backup in plain Parquet", backup("parquet"), *erase, reason="backup still hold"),
        plain.fails("a dropped backup", backup("delta"), *erase, "DROP TABLE default.backup", reason="without PURGE"),
        plain.passes(
            "a purged backup, and odd values", backup("delta"), *erase, "DROP TABLE default.backup PURGE", odd
        ),
        dropped.fails("the column is left", delete(in_dropped), vacuum(in_dropped), vacuum("{feed}"), reason="hold"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
