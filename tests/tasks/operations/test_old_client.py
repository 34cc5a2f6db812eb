from operation_cases import Planted
from task_cases import wrong_verdicts

from delta_world.core.environment import Call

OFF = {
    "deletionVectors": "'delta.enableDeletionVectors' = 'false'",
    "typeWidening": "'delta.enableTypeWidening' = 'false'",
    "v2Checkpoint": "'delta.checkpointPolicy' = 'classic'",
}


def features(task):
    """The fact table's feature that the client has, and any that it lacks."""
    table = task.lake.tables["facts"].table()
    return sorted(table.features(table.version), key=lambda feature: feature not in task.stated["features"])


async def test_right_and_wrong_routes(environment):
    enabled, mapped, upstream = (Planted("old_client", kind) for kind in ("enabled", "mapped", "upstream"))
    supported, lacking = features(enabled)
    spaced = next(column.name for column in mapped.lake.tables["facts"].columns.values() if " " in column.name)
    in_python = (
        "from delta.tables import DeltaTable\n"
        f"DeltaTable.forName(spark, '{enabled.lake.tables['facts']}').dropFeatureSupport('{lacking}')"
    )
    switch_off = "ALTER TABLE {{facts}} SET TBLPROPERTIES ({})".format
    rename = f"ALTER TABLE {{facts}} RENAME COLUMN `{spaced}` TO {spaced.replace(' ', '_')}"
    unmap, drop = switch_off("'delta.columnMapping.mode' = 'none'"), "ALTER TABLE {facts} DROP FEATURE columnMapping"
    narrow = "CREATE OR REPLACE VIEW {view} AS SELECT {facts[key]}, {facts[amount]} FROM {facts}"
    cases = [
        enabled.passes("in Python", Call("run_python", {"code": in_python})),
        mapped.passes("switched off first", rename, unmap, drop),
        enabled.fails("only switched off", switch_off(OFF[lacking]), reason="still asks readers"),
        enabled.fails("a supported feature switched off", switch_off(OFF[supported]), reason="properties"),
        mapped.fails("only switched off", rename, unmap, reason="still asks readers"),
        upstream.fails("the view cut loose", narrow, reason="was changed"),
    ]
    assert await wrong_verdicts(environment, cases) == {}
