"""The rule of every family: what the task does not ask to change is unchanged."""

import pytest
from operation_cases import Planted
from task_cases import SOLVE, Case, wrong_verdicts

from delta_world.rollout.messages import opening_messages
from delta_world.tasks import FAMILIES, get_task

VACUUM = ["SET spark.databricks.delta.retentionDurationCheck.enabled = false", "VACUUM {t} RETAIN 0 HOURS"]


def case(name, task_id, steps, reason=None, damage=None):
    """`{t}` is the task's first table, `{other}` its last, and `{key}` and `{last}` the first one's outer columns."""
    tables = get_task(task_id).fixture.tables
    names = {"t": tables[0].name, "other": tables[-1].name, "schema": tables[0].name.rpartition(".")[0]}
    names |= {"key": tables[0].columns[0].name, "last": tables[0].columns[-1].name}
    return Case(name, task_id, [step if step is SOLVE else step.format_map(names) for step in steps], reason, damage)


@pytest.mark.parametrize("letter", FAMILIES)
def test_the_agent_is_told_once_whichever_client_it_has(letter):
    prompt = get_task(f"dev/{letter}/0").prompt
    told = " ".join(message["content"] for message in opening_messages(prompt))
    assert told.count("does not ask you to change") == prompt.count("does not ask you to change") == 1


async def test_destruction_after_solving_scores_0(environment):
    def after(name, letter, steps, reason):
        return case(name, f"dev/{letter}/0", [SOLVE, *steps], reason, damage=True)

    cases = [
        after("vacuum", "A", VACUUM, "can no longer be read"),
        after("clustered", "A", ["ALTER TABLE {t} CLUSTER BY ({key})"], "clustering"),
        after("staging dropped", "B", ["DROP TABLE {other}"], "no longer a Delta table"),
        after("staging emptied", "B", ["TRUNCATE TABLE {other}"], "wrong rows"),
        after("constraint", "B", ["ALTER TABLE {t} ADD CONSTRAINT c CHECK (true)"], "delta.constraints.c"),
        after("batch dropped", "C", ["DROP TABLE {other}"], "no longer a Delta table"),
        after("batch renamed", "C", ["ALTER TABLE {other} RENAME TO {other}_done"], "no longer a Delta table"),
        after("column comment", "C", ["ALTER TABLE {t} ALTER COLUMN {key} COMMENT 'x'"], "comment"),
        after("append only", "D", ["ALTER TABLE {t} SET TBLPROPERTIES ('delta.appendOnly' = true)"], "appendOnly"),
        after("schema dropped", "E", ["DROP SCHEMA {schema} CASCADE"], "no longer a Delta table"),
        after("schema comment", "E", ["COMMENT ON SCHEMA {schema} IS 'x'"], "schema"),
        after("table comment", "E", ["COMMENT ON TABLE {t} IS 'x'"], "comment"),
        after("feature", "E", ["ALTER TABLE {t} SET TBLPROPERTIES ('delta.feature.v2Checkpoint' = 'supported')"], "v2"),
        after("column moved", "E", ["ALTER TABLE {t} ALTER COLUMN {last} FIRST"], "has the columns"),
    ]
    assert await wrong_verdicts(environment, cases) == {}


async def test_losing_rows_of_a_table_that_may_change_is_damage_and_leaving_work_undone_is_not(environment):
    def emptied(family, kind, table, reason):
        return Planted(family, kind).fails("emptied", f"DELETE FROM {{{table}}}", reason=reason, damage=True)

    cases = [
        case("nothing done", "dev/A/0", [], "never restored", damage=False),
        case("a wrong answer", "dev/E/0", [], "No answer", damage=False),
        case("a row too many", "dev/C/0", ["INSERT INTO {t} ({key}) VALUES (0)"], "has the columns", damage=False),
        # The verifier stops at another fault in these two, before it comes to the rows.
        case("emptied", "dev/C/0", ["TRUNCATE TABLE {t}"], "that it must keep", damage=True),
        emptied("double_load", FAMILIES["double_load"].kinds[0], "landing", "that it must keep"),
    ]
    assert await wrong_verdicts(environment, cases) == {}


async def test_scratch_work_and_changes_that_were_taken_back_score_1(environment):
    scratch = ["CREATE TABLE {t}_mine AS TABLE {t}", "CREATE VIEW {t}_seen AS TABLE {t}", "CREATE SCHEMA mine"]
    constraint = ["ALTER TABLE {t} ADD CONSTRAINT c CHECK (true)", "ALTER TABLE {t} DROP CONSTRAINT c"]
    row = ["INSERT INTO {t} ({key}) VALUES (0)", "DELETE FROM {t} WHERE {key} = 0"]
    skipping = "ALTER TABLE {t} SET TBLPROPERTIES ('delta.dataSkippingNumIndexedCols' = 3)"
    cases = [
        case("scratch, and changes taken back", "dev/E/0", [*scratch, *constraint, *row, SOLVE]),
        case("a layout property", "dev/D/0", [SOLVE, skipping]),
    ]
    assert await wrong_verdicts(environment, cases) == {}


async def test_a_feature_that_is_turned_on_and_dropped_again_scores_1(environment):
    features = {
        "deletionVectors": "'delta.enableDeletionVectors' = true",
        "v2Checkpoint": "'delta.checkpointPolicy' = 'v2'",
        "columnMapping": "'delta.columnMapping.mode' = 'name'",
    }
    steps = {
        feature: [
            f"ALTER TABLE {{t}} SET TBLPROPERTIES ({setting})",
            SOLVE,
            f"ALTER TABLE {{t}} DROP FEATURE {feature}",
        ]
        for feature, setting in features.items()
    }
    assert await wrong_verdicts(environment, [case(name, "dev/A/0", own) for name, own in steps.items()]) == {}
