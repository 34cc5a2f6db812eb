import pytest

from delta_world.workspace.statement import KEYWORDS, Statement, split_statements


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1;", ["SELECT 1"]),
        ("USE a; SELECT ';' -- ;\n; /* ; /* ; */ ; */", ["USE a", "SELECT ';' -- ;"]),
        (r"SELECT 'it\'s;', `a;b`, r'\'; SELECT 2", [r"SELECT 'it\'s;', `a;b`, r'\'", "SELECT 2"]),
        ("BEGIN SELECT 1; END", ["BEGIN SELECT 1; END"]),
        (" ; -- nothing", []),
    ],
)
def test_a_call_is_split_at_its_own_semicolons(sql, expected):
    assert [statement.text for statement in split_statements(sql)] == expected


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("select a,b from t where (x in (1, 2))", "SELECT a, b -- why\n  FROM t WHERE ( x IN (1,2) )", True),
        ("restore table t to version as of 1", "RESTORE TABLE t TO VERSION AS OF 1", True),
        ("SELECT a FROM t", "SELECT A FROM t", False),
        ("SELECT 'a  b'", "SELECT 'a b'", False),
        ("SELECT 1 AS full", "SELECT 1 AS FULL", False),
        ("INSERT INTO t SELECT 1 version", "INSERT INTO t SELECT 1 VERSION", False),
        ("SELECT 1", "SELECT\x851", False),
        ("SELECT 1 - -1", "SELECT 1 --1", False),
        ("CREATE VIEW v AS select 1", "CREATE VIEW v AS SELECT 1", False),
        ("describe history t", "DESCRIBE  HISTORY t", True),
        ("insert into t VALUES (1,2)", "INSERT INTO t\nVALUES (1, 2)", True),
        ("DECLARE x DEFAULT 1 + 1", "DECLARE x DEFAULT 1  + 1", False),
        ("/* /*+ */ DROP TABLE t -- */ SELECT 1", "SELECT 1", False),
    ],
)
def test_normal_form(one, other, same):
    assert (Statement(one).normal_form == Statement(other).normal_form) is same


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT to_json(struct(1 {}))",
        "SELECT to_json((1 {}, 2))",
        "SELECT (1 {}, 2) AS s",
        "SELECT to_json(struct(*)) FROM (SELECT 1 {} UNION SELECT 2)",
        "SELECT typeof(CAST(NULL AS STRUCT<{}: INT>))",
        "SELECT v:{} + 1 FROM t",
        "SELECT m.{} + 1 FROM t",
        "SELECT k FROM (SELECT 1 {0} LIMIT 1) UNPIVOT (v FOR k IN ({0}))",
        "DESCRIBE QUERY SELECT 1 {} LIMIT 1",
        "INSERT INTO t BY NAME SELECT 1 {} LIMIT 1",
        "DELETE FROM t WHERE {} = 1",
    ],
)
def test_a_keyword_that_can_become_data_keeps_its_case(sql):
    for word in KEYWORDS:
        assert Statement(sql.format(word)).normal_form != Statement(sql.format(word.title())).normal_form, word


@pytest.mark.parametrize(
    ("sql", "sorts"),
    [
        ("SELECT a FROM t ORDER BY a", True),
        ("(SELECT a FROM t ORDER BY a)", True),
        ("SELECT rank() OVER (ORDER BY a) FROM t", False),
        ("SELECT 'ORDER BY'", False),
    ],
)
def test_sorts(sql, sorts):
    assert Statement(sql).sorts is sorts


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT `RAND`()",
        "SELECT current_date",
        "SELECT DATE 'today'",
        "FROM t TABLESAMPLE (1 PERCENT)",
        "VACUUM t",
        "SELECT hash(*) FROM (DESCRIBE HISTORY t)",
    ],
)
def test_time_and_chance_are_noticed(sql):
    assert Statement(sql).volatile
    assert not Statement("SELECT brand, known FROM t").volatile
