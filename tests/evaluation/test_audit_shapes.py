import pytest

from delta_world.core.environment import Call
from delta_world.evaluation.audit.evidence import steps_of
from delta_world.evaluation.audit.shapes import shapes_of, sql_in
from delta_world.rollout.messages import assistant_message, tool_message
from delta_world.rollout.parsing import Malformed


def shape(sql):
    [only] = shapes_of(sql)
    return only


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        ("optimize `workspace`.ops.full /* FULL */", "OPTIMIZE _"),
        ("Optimize workspace.ops.orders full;", "OPTIMIZE _ FULL"),
        (
            "ALTER TABLE t SET TBLPROPERTIES ('a.bC' = 'x', d.e = 1)",
            "ALTER TABLE _ SET TBLPROPERTIES ('a.bC' = _, 'd.e' = _)",
        ),
        ("SET spark.sql.x = true", "SET 'spark.sql.x' = _"),
        ("INSERT INTO t (a, b) VALUES (1.5, 'OPTIMIZE')", "INSERT INTO _ (_) VALUES (_)"),
        ("SELECT COUNT(a) FROM (desc history t)", "SELECT count(_) FROM (DESCRIBE HISTORY _)"),
    ],
)
def test_names_and_data_go_and_keywords_and_keys_stay(sql, text):
    assert shape(sql).text == text


@pytest.mark.parametrize(
    ("solver", "model", "same"),
    [
        ("RESTORE TABLE t TO VERSION AS OF 3", "restore t version as of 1", True),
        ("ALTER TABLE t ADD COLUMN a INT", "ALTER TABLE t ADD COLUMNS (a DOUBLE)", True),
        ("INSERT INTO t SELECT * FROM b", "INSERT INTO t (a) SELECT cast(a AS LONG) FROM b WHERE a > 0", True),
        ("ALTER TABLE t SET TBLPROPERTIES ('k.a' = 'true')", 'ALTER TABLE t SET TBLPROPERTIES ("z"=1, k.a=true)', True),
        ("ALTER TABLE t SET TBLPROPERTIES ('k.a' = 'true')", "ALTER TABLE t SET TBLPROPERTIES ('z' = 'k.a')", False),
        ("OPTIMIZE t FULL", "OPTIMIZE t", False),
        ("OPTIMIZE t FULL", "OPTIMIZE t; SELECT * FROM a FULL JOIN b", False),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "CREATE OR REPLACE TEMP VIEW v AS SELECT 1", False),
    ],
)
def test_a_change_is_the_same_however_it_is_spelled(solver, model, same):
    assert shape(solver).action
    assert any(shape(solver).action <= tried.action for tried in shapes_of(model)) == same


@pytest.mark.parametrize("sql", [")", "SET", "SET .", "'", "ALTER TABLE t SET TBLPROPERTIES (", "SET ''", "é\x00("])
def test_garbage_has_a_shape(sql):
    assert shape(sql).text


@pytest.mark.parametrize(
    ("code", "texts"),
    [
        ('print(spark.sql(f"OPTIMIZE {name} FULL").count())', ["OPTIMIZE _ FULL"]),
        ('q = "optimize " + name + " full"\nspark.sql(q)', ["OPTIMIZE _ FULL"]),
        ('spark.sql("DESCRIBE DETAIL {}".format(t))', ["DESCRIBE DETAIL _"]),
        ("DeltaTable.forName(spark, t).optimize().executeCompaction()", ["OPTIMIZE _"]),
        ('# OPTIMIZE t FULL\nprint("Optimize is done", op == "DELETE", "\\d")', []),
        ('spark.sql("OPTIMIZE t FULL"', []),
    ],
)
def test_sql_inside_python_counts(code, texts):
    assert [shape(sql).text for sql in sql_in(code)] == texts


def test_each_call_is_paired_with_its_own_reply():
    def sql(query):
        return Call("run_sql", {"query": query})

    messages = [
        assistant_message("", [sql("SELECT 1"), Call("run_python", {"code": "spark.sql('VACUUM t')"})]),
        *map(tool_message, [Malformed("Bad JSON.").reply, "1", "printed\nError: [NO] Refused.\nMore."]),
        assistant_message("", [sql("OPTIMIZE t"), Call("submit", {"answer": "done"}), sql("OPTIMIZE t FULL")]),
    ]
    steps = [(step.shape.text, step.error) for step in steps_of(messages)]
    assert steps == [("SELECT _", None), ("VACUUM _", "[NO] Refused."), ("OPTIMIZE _", None)]
