from operation_cases import Planted
from task_cases import submit, wrong_verdicts

from delta_world.rollout.solver_policy import verified

LATEST = "FROM {manifest} WHERE taken_on = (SELECT max(taken_on) FROM {manifest})"
ROWS = f"SELECT * FROM {{landing}} WHERE {{landing[extract]}} IN (SELECT {{manifest[extract]}} {LATEST})"
COLUMNS = "{prices[region]}, {prices[item]}, {prices[tier]}, {prices[price]}, {prices[quantity]}"


def on(equals):
    return " AND ".join(f"t.{{prices[{role}]}} {equals} s.{{prices[{role}]}}" for role in ("region", "item", "tier"))


def areas(task, handle):
    rows = task.lake.tables[handle].rows
    return str(sorted({row["region"] for row in rows if row["extract"] == rows[-1]["extract"]}))[1:-1]


def merge(covered):
    return (
        f"MERGE INTO {{prices}} t USING ({ROWS}) s ON {on('=')} WHEN MATCHED THEN UPDATE SET"
        " {prices[price]} = s.{prices[price]}, {prices[quantity]} = s.{prices[quantity]}"
        f" WHEN NOT MATCHED THEN INSERT ({COLUMNS}) VALUES (s.{COLUMNS.replace(', ', ', s.')})"
        f" WHEN NOT MATCHED BY SOURCE AND t.{{prices[region]}} IN ({covered}) THEN DELETE"
    )


async def test_right_and_wrong_routes(environment):
    kinds = ("partial", "null_key", "emptied", "cents", "truncated")
    partial, null_key, emptied, cents, truncated = (Planted("mirror", kind) for kind in kinds)
    extracts = " ".join(row["extract"] for row in truncated.lake.tables["manifest"].rows)
    new = f"SELECT s.*, t.{{own}} FROM (SELECT {COLUMNS} FROM ({ROWS})) s LEFT JOIN {{prices}} t ON {on('<=>')}"
    others = f"SELECT * FROM {{prices}} WHERE {{prices[region]}} NOT IN (SELECT {{manifest[region]}} {LATEST})"
    cases = [
        null_key.passes("an overwrite", f"INSERT OVERWRITE {{prices}} {new} UNION ALL {others}"),
        emptied.passes(
            "delete and insert",
            f"CREATE TABLE {{prices}}_new AS {new}",
            f"DELETE FROM {{prices}} WHERE {{prices[region]}} IN ({areas(emptied, 'manifest')})",
            "INSERT INTO {prices} SELECT * FROM {prices}_new",
        ),
        partial.fails("other areas lost", f"INSERT OVERWRITE {{prices}} {new}", reason="0 unexpected"),
        null_key.fails("NULL matches nothing", merge(areas(null_key, "manifest")), reason="wrong rows"),
        emptied.fails("the areas that have rows", merge(areas(emptied, "landing")), reason="0 missing"),
        cents.fails("taken for euros", merge(areas(cents, "manifest")), reason="wrong rows"),
        truncated.fails("applied", merge(areas(truncated, "manifest")), reason="Compared with the start"),
        truncated.fails("every extract named", submit(extracts), reason="also names"),
    ]
    assert await wrong_verdicts(environment, cases) == {}


async def test_the_solver_is_not_misled_by_another_teams_table_called_manifest(environment):
    messages = str((await verified(environment, "train/mirror/2554978975", 0)).messages)
    assert "Manifest chairs, kept by another team" in messages
