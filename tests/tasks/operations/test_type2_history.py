from operation_cases import Planted
from task_cases import SOLVE, wrong_verdicts

VALUES = "{history[key]}, {history[tier]}, {history[region]}"
WINDOW = "OVER (PARTITION BY {history[key]} ORDER BY {history[day]})"
STATE = "struct({history[tier]}, {history[region]})"
STARTS = f"SELECT {VALUES}, {{history[day]}} FROM {{history}}"
EVENTS = f"SELECT {VALUES}, {{events[day]}} AS {{history[day]}} FROM {{feed}}"
CHANGES_ONLY = f"QUALIFY lag({STATE}) {WINDOW} IS DISTINCT FROM {STATE}"
VIEW = f"CREATE OR REPLACE VIEW {{feed}} AS SELECT {VALUES}, {{events[day]}}, batch_no FROM {{events}} WHERE "


def rebuild(starts, keep=CHANGES_ONLY):
    end = f"lead({{history[day]}}) {WINDOW}"
    return f"INSERT OVERWRITE {{history}} SELECT *, {end}, {end} IS NULL FROM (SELECT * FROM ({starts}) {keep})"


async def test_right_and_wrong_routes(environment):
    kinds = ("shifted", "unapplied", "late", "filtered")
    shifted, unapplied, late, filtered = (Planted("type2_history", kind) for kind in kinds)
    fake = filtered.lake.tables["events"].columns["origin"].comment.split()[-1]
    both = f"{STARTS} UNION {EVENTS}"
    cases = [
        late.passes("rebuilt", rebuild(both)),
        filtered.passes("another filter", VIEW + f"coalesce(origin, '') != {fake}", rebuild(both)),
        filtered.fails(
            "only today's senders",
            VIEW + "origin IS NULL OR origin IN ('crm', 'portal', 'app')",
            rebuild(both),
            reason="Given new events",
        ),
        unapplied.fails("unchanged rows open periods", rebuild(both, ""), reason="wrong rows"),
        unapplied.fails("old history lost", rebuild(EVENTS), reason="wrong rows"),
        shifted.fails("the ends moved instead", rebuild(STARTS), reason="wrong rows"),
        shifted.fails("a sound view changed", SOLVE, VIEW + "true", reason="was changed"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
