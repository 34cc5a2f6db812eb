from operation_cases import Planted
from task_cases import SOLVE, wrong_verdicts


def broken_rule(task):
    """The id, column and bounds of the range that the table does not enforce."""
    constraints = task.lake.tables["facts"].properties
    for rule in task.lake.tables["contract"].rows:
        if rule["state"] == "active" and rule["requirement"].startswith("from"):
            column, (_, low, _, high, _) = rule["column_name"], rule["requirement"].split()
            if not constraints.get(f"delta.constraints.valid_{column}", "").endswith(f" {high}"):
                return rule["rule_id"], column, low, high, rule["is_nullable"]


def route(task, check="{column} >= {low} AND {column} <= {high}{nulls}", bad="({test}) IS NOT TRUE", tag=None):
    rule, column, low, high, optional = broken_rule(task)
    nulls = f" OR {column} IS NULL" if optional else ""
    bad = bad.format(test=f"{column} BETWEEN {low} AND {high}{nulls}")
    check = check.format(column=column, low=low, high=high, nulls=nulls)
    return [
        f"INSERT INTO {{held}} SELECT *, '{tag or rule}' FROM {{facts}} WHERE {bad}",
        "MERGE INTO {facts} t USING {held} q ON t.{facts[key]} = q.{facts[key]} WHEN MATCHED THEN DELETE",
        f"ALTER TABLE {{facts}} ADD CONSTRAINT ok CHECK ({check})",
    ]


async def test_right_and_wrong_routes(environment):
    nulls, loose, codes = (Planted("quarantine", kind) for kind in ("nulls", "loose", "codes"))
    seen = str(list(codes.lake.domain.statuses))[1:-1]
    only_seen = f"ALTER TABLE {{facts}} ADD CONSTRAINT seen CHECK (nvl({{facts[status]}} IN ({seen}), true))"
    edges = "{column} < {low} - 1 OR {column} BETWEEN {low} AND {high} OR {column} > {high} + 1"
    cases = [
        nulls.passes("a check that is NULL refuses NULL", *route(nulls)),
        loose.passes("a second constraint beside the old one", *route(loose)),
        nulls.fails("WHERE NOT", *route(nulls, bad="NOT ({test})")[:2], reason="wrong rows"),
        nulls.fails("another rule's id", *route(nulls, tag="R1")[:2], reason="wrong rule's id"),
        nulls.fails("one bound only", *route(nulls, check="{column} <= {high}"), reason="accepts a row"),
        nulls.fails("only the values seen", *route(nulls, check=edges), reason="accepts a row"),
        loose.fails("the old constraint is trusted", *route(loose)[:2], reason="accepts a row"),
        codes.fails("only the codes seen so far", SOLVE, only_seen, reason="CHECK constraint seen"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
