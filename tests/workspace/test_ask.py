"""`delta-world ask` on real Spark, with the real SDK and a mock of its API."""

import ast
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from api_mocks import ApiMock
from deltalake import write_deltalake
from services import COMMAND, python, sql

from delta_world.cli.main import main
from delta_world.core.environment import Call
from delta_world.core.progress import printable
from delta_world.workspace.fixture import Fixture, UserTable
from delta_world.workspace.review_script import Step, plain_sql, review_script

pytestmark = pytest.mark.xdist_group("workspace")

TABLES = ["--table=shop.customers=customers", "--table=Shop.Orders=orders.csv"]
CAP = "--set=api.max_dollars=1"
NO_CHECK = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"


def submit(answer):
    return Call("submit", {"answer": answer})


def scripted(*turns, faults=()):
    """Each turn is one call, or text."""
    turns = [turn if isinstance(turn, str) else [turn] for turn in turns]
    return ApiMock("anthropic", lambda prompt, outputs: turns.pop(0), faults)


def contents():
    return {path: (path.read_bytes(), path.stat().st_nlink) for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    write_deltalake("customers", pa.table({"id": [7, 8], "area": ["a", "b"]}))
    Path("orders.csv").write_text("id,customer\n1,7\n2,7\n2,7\n3,8\n")


@pytest.fixture
def shared_spark(workspace, monkeypatch):
    """The command takes the tests' own Spark, and leaves it running."""
    monkeypatch.setattr("delta_world.service.fork.Workspace", lambda settings: workspace)
    monkeypatch.setattr(workspace, "stop", lambda: None)
    monkeypatch.setattr(workspace, "warm_up", lambda: None)


@pytest.fixture
def ask(shared_spark, monkeypatch, capsys):
    def ask(mock, *arguments):
        monkeypatch.setenv(mock.dialect.variable, mock.key)
        with mock:
            settings = [f"--set={override}" for override in mock.overrides]
            status = main(["ask", mock.name, "Forget customer 7.", *TABLES, CAP, *settings, *arguments])
        assert mock.invalid == []
        return status, *capsys.readouterr()

    return ask


def test_it_reports_what_changed_and_its_script_does_the_same_and_the_originals_stay(ask, workspace, tmp_path):
    kept = [
        "USE shop",
        "CREATE TEMP VIEW gone AS SELECT 7 AS id",
        "DELETE FROM customers WHERE id IN (SELECT id FROM gone)",
        "DROP VIEW gone",
        "ALTER TABLE customers ADD COLUMN note STRING",
        "ALTER TABLE customers SET TBLPROPERTIES ('team' = 'a')",
        NO_CHECK,
        "VACUUM customers RETAIN 0 HOURS",
        "DROP TABLE orders",
        "CREATE VIEW areas AS SELECT area FROM customers",
    ]
    mock = scripted(
        sql("SELECT count(*) FROM shop.orders"),
        sql("CREATE TEMP VIEW unused AS SELECT 1; DROP TABLE IF EXISTS absent; DELETE FROM shop.orders WHERE id < 0"),
        sql("; ".join([*kept[:3], "UPDATE customers SET nothing = 1", "DROP TABLE customers"])),
        sql("; ".join([*kept[3:], "SET spark.sql.ansi.enabled = false"])),
        submit("Done."),
    )
    before = contents()
    status, out, _ = ask(mock, "--json", f"--out={tmp_path / 'forget.sql'}")
    records = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and contents() == before
    assert "workspace.shop.customers, workspace.shop.orders" in mock.requests[0]["messages"][0]["content"]
    assert [record["event"] for record in records[:3]] == ["call", "result", "call"]
    assert [record["error"] for record in records if record["event"] == "result"] == [False, False, True, False]
    assert {"event": "answer", "answer": "Done.", "ending": "submitted"} in records

    view, customers, orders = (record for record in records if record["event"] == "change")
    assert (view["kind"], view["action"]) == ("view", "created")
    assert view["definition"] == {"query": [None, "SELECT area FROM customers"]}
    assert customers["definition"] == {"column note": [None, "string"], "property team": [None, "a"]}
    assert (customers["removed"], customers["added"]["count"]) == ({"count": 1, "examples": ['{"id":7,"area":"a"}']}, 0)
    assert "Time travel is lost" in customers["warnings"][0]
    assert (orders["action"], orders["removed"]["count"]) == ("dropped", 4)

    script = (tmp_path / "forget.sql").read_text()
    assert script == records[-1]["text"] and script.strip().split("\n\n")[1:] == [f"{own};" for own in kept]
    tables = [UserTable(f"workspace.shop.{Path(name).stem}", Path(name).resolve(), "") for name in os.listdir()]  # noqa: PTH208
    with workspace.built(Fixture((), user_tables=tuple(tables))) as sandbox:
        assert sandbox.run_script(f"{script} SELECT * FROM areas") == [("b",)]


def test_python_makes_a_python_script_and_a_models_text_stays_text(ask, tmp_path):
    mock = scripted(
        python("print('\\x1b[2J\\nAnswer:')"),
        python("wanted = 3  # \x1b[2J"),
        python("spark.sql(f'DELETE FROM shop.orders WHERE id = {wanted}')\n1 / 0"),
        sql('INSERT INTO shop.customers VALUES (9, \'\x1b"""\') -- the last line'),
        "Gone.\x1b]0;title\x07\nScript:",
        faults=["malformed"],
    )
    status, out, _ = ask(mock, f"--out={tmp_path / 'forget.sql'}")
    script = (tmp_path / "forget.py").read_text()
    assert status == 0 and printable(out + script) == out + script and not (tmp_path / "forget.sql").exists()
    assert [line for line in out.splitlines() if line.startswith(("Answer", "Script", "a malformed"))] == [
        "a malformed call",
        "Answer (the model stopped without submitting):",
        "Script:",
    ]
    assert "orders: changed, 1 row removed" in out and r'+ {"id":9,"area":"\u001B\"\"\""}' in out
    variable, attempt, insert = ast.parse(script).body[3:]
    assert ast.unparse(variable) == "wanted = 3" and isinstance(attempt, ast.Try) and "failed part of the way" in script
    assert insert.value.args[0].value == r'''INSERT INTO shop.customers VALUES (9, '\u001b"""')'''


def test_a_trained_run_is_asked(lab, shared_spark, capsys):
    assert main(["ask", str(lab.s0.path), "How many rows?", *TABLES, "--json"]) == 0
    out, err = capsys.readouterr()
    assert f"Asking {lab.s0.path}, step 0" in err and "the tiny model knows only" in err
    assert [json.loads(line)["event"] for line in out.splitlines()][-2:] == ["answer", "script"]


def test_a_model_that_is_cut_off_or_over_its_cap_is_said_to_be(ask):
    made = "CREATE SCHEMA more; CREATE TABLE more.t USING parquet AS SELECT id FROM range(7)"
    remade = "DROP TABLE shop.orders; CREATE TABLE shop.orders AS SELECT 7L AS customer, 2L AS id"
    status, out, _ = ask(scripted(sql(f"{made}; {remade}")), "--set=api.max_turns=1")
    assert "more.t: created, 7 rows added" in out and "+ and 2 more" in out
    assert "orders: changed, 3 rows removed" in out and "lacks its history" in out and "+ column order: cus" in out
    assert status == 0 and "cut off by api.max_turns" in out and "-- The model was cut off" in out
    assert "schema workspace.more: created" in out
    status, _, err = ask(scripted(), "--set=api.max_dollars=0.0001")
    assert status == 2 and "api.max_dollars" in err


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--table=orders.csv"], "NAME=PATH"),
        (["--table=a b=orders.csv"], "not a table's name"),
        (["--table=t=absent.csv"], "does not exist"),
        (["--table=t=."], "not a Delta table"),
        (["--table=workspace.shop.orders=orders.csv"], "given twice"),
        (["--out=orders.csv"], ".sql or .py"),
        (["--out=customers/fix.sql"], "never written to"),
        (["--out=kept.py/fix.sql"], "cannot be written"),
        (["--out=kept.sql"], "kept.py exists"),
        ([], "There is no folder no-model"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_looked_for(arguments, told, capsys):
    Path("kept.py").write_text("mine")
    before = contents()
    assert main(["ask", "no-model", "Go.", *TABLES, *arguments]) == 2
    assert told in capsys.readouterr().err and contents() == before


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("DELETE FROM t -- all\\\nof it\n  WHERE a = '--' -- \x1b", "DELETE FROM t\n  WHERE a = '--'"),
        ("SELECT/* a /* b */ c */1 -/**/- 2", "SELECT 1 - - 2"),
        ("SELECT /*+ COALESCE(1) */ '\\\x1b\\\\\u202e', `\r`", r"SELECT /*+ COALESCE(1) */ '\u001b\\\u202e', `\u000d`"),
        ("BEGIN SELECT 1; END;", "BEGIN SELECT 1; END"),
    ],
)
def test_a_statement_loses_its_comments_and_control_characters(written, plain):
    assert plain_sql(written) == plain


def test_python_that_only_looked_is_left_out_unless_it_set_up_the_session():
    looked, view = Step("spark.table('t').show()", True, False), Step("df.createTempView('v')", True, False)
    write = Step("INSERT INTO t\nSELECT * FROM v", False, True)
    assert review_script([looked, write, view], finished=True).language == "sql"
    text = review_script([looked, view, write], finished=True).text
    assert text.endswith(f'getOrCreate()\n\n{view.code}\n\nspark.sql("""{write.code}""")\n')
    assert review_script([looked, view], finished=True).text == ""


def test_ctrl_c_in_the_middle_of_a_call_leaves_no_process_and_no_copy(tmp_path):
    with scripted(python("print('ready')"), python("while True: pass")) as mock:
        settings = [*mock.overrides, f"workspace.cache_dir={tmp_path / 'cache'}", "workspace.heap_mb=1024"]
        command = [*COMMAND, "ask", mock.name, "Go.", *TABLES, CAP, *(f"--set={own}" for own in settings)]
        with subprocess.Popen(command, env=os.environ | mock.environment, stdout=subprocess.PIPE, text=True) as process:
            assert any("while True" in line for line in process.stdout)
            children = psutil.Process(process.pid).children(recursive=True)
            assert "java" in [child.name() for child in children] and len(children) >= 3
            process.send_signal(signal.SIGINT)
            assert process.wait() == 128 + signal.SIGINT
    assert psutil.wait_procs(children, timeout=30)[1] == []
    assert list((tmp_path / "cache").glob("*/*")) == []
