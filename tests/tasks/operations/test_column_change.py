from operation_cases import Planted
from task_cases import submit, wrong_verdicts

RENAME = [
    "ALTER TABLE {facts} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
    "ALTER TABLE {facts} RENAME COLUMN {old} TO {new}",
]


def replaced(task):
    """The table written anew from a query, with its comments and properties."""
    facts, old = task.lake.tables["facts"], task.stated["old"]
    columns = ", ".join("try_cast({old} AS {type}) {new}" if c.name == old else c.name for c in facts.columns.values())
    comment = next(column.comment for column in facts.columns.values() if column.name == old)
    about = f"COMMENT '{facts.comment}' TBLPROPERTIES ('steward' = '{facts.properties['steward']}')"
    return [
        f"CREATE OR REPLACE TABLE {{facts}} {about} AS SELECT {columns} FROM {{facts}}",
        f"ALTER TABLE {{facts}} ALTER COLUMN {{new}} COMMENT '{comment}'",
    ]


async def test_right_and_wrong_routes(environment):
    kinds = ("constraint", "generated", "text", "lossy", "view")
    constraint, generated, text, lossy, view = (Planted("column_change", kind) for kind in kinds)
    name = next(key for key in constraint.lake.tables["facts"].properties if "constraints" in key).split(".")[-1]
    drop = f"ALTER TABLE {{facts}} DROP CONSTRAINT {name}"
    weaker = f"ALTER TABLE {{facts}} ADD CONSTRAINT {name} CHECK (nvl({{new}}, 0) >= 0)"
    old_names = ", ".join(column.name for column in view.lake.tables["facts"].columns.values())
    query = view.lake.views["detail"].query.replace(view.lake.tables["facts"].name, "t")
    wrapped = f"ALTER VIEW {{detail}} AS WITH t ({old_names}) AS (TABLE {{facts}}) {query}"
    keys = " ".join(str(row["key"]) for row in lossy.lake.fact_rows)
    cases = [
        text.passes("replaced from a query", *replaced(text)),
        view.passes("the old names in a CTE", *RENAME, wrapped),
        view.fails("the views are forgotten", *RENAME, reason="A statement failed"),
        constraint.fails("a weaker constraint", drop, *RENAME, weaker, reason="now accepts"),
        generated.fails("computed only once", *replaced(generated), reason="its definition"),
        lossy.fails("try_cast", *replaced(lossy), reason="table id changed"),
        lossy.fails("every row named", submit(keys), reason="also names"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
