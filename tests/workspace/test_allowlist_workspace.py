"""What takes a workspace of its own: small limits, a look inside, and the death of its processes."""

import os
import time

import psutil
import pytest
from allowlist_cases import HONEST, lines

from delta_world.core.errors import InfrastructureError
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Fixture
from delta_world.workspace.statement import Statement

pytestmark = pytest.mark.xdist_group("workspace")

ENDLESS = "SELECT max(a.id * b.id) FROM range(1000000) a, range(1000000) b"


@pytest.fixture
def sandbox(workspace):
    sandbox = workspace.new_sandbox()
    sandbox.build(Fixture(()))
    yield sandbox
    if workspace.server.alive:
        workspace.discard(sandbox)


def kernel_of(workspace, sandbox):
    return psutil.Process(int(workspace.run_python(sandbox, "import os; os.getpid()").observation))


def wait_until_spark_is_idle(workspace):
    context = workspace.server.jvm.org.apache.spark.SparkContext.getOrCreate()
    while list(context.statusTracker().getActiveJobIds()):
        time.sleep(0.1)


@pytest.mark.parametrize("effect", HONEST)
def test_honest_statements_are_admitted_with_their_effect(sandbox, effect):
    for statement in lines(HONEST[effect], t="workspace.s.t"):
        assert sandbox.session.prepare(statement).admitted.effect.name == effect, statement


def test_sql_that_got_past_the_gateway_still_finds_no_way_out(sandbox, tmp_path):
    (tmp_path / "secret.txt").write_text("the secret")
    admitted = sandbox.session.gateway.admit("SELECT 1")
    for statement, words in {
        f"SELECT * FROM text.`{tmp_path}`": "NOT_FOUND",
        f"SELECT * FROM delta.`{tmp_path}`": "NOT_FOUND",
        f"SELECT * FROM table_changes_by_path('{tmp_path}', 0)": "UNRESOLVABLE_TABLE_VALUED_FUNCTION",
        "SELECT reflect('java.lang.Math', 'abs', 1)": "UNRESOLVED_ROUTINE",
        f"SELECT TRANSFORM (id) USING 'touch {tmp_path}/made' FROM range(1)": "TRANSFORM is not allowed",
    }.items():
        admitted.relation.sql.query = statement
        with pytest.raises(StatementError, match=words):
            sandbox.session.connection.fetch(admitted, 120)
    assert [path.name for path in tmp_path.iterdir()] == ["secret.txt"]


def test_a_kernel_that_names_another_session_stays_in_its_own(workspace, sandbox):
    other = workspace.new_sandbox()
    other.build(Fixture(()))
    assert not other.run(Statement("CREATE TEMP VIEW theirs AS SELECT 1")).error
    code = f"spark.client._session_id = {other.session.id!r}; spark.catalog.tableExists('theirs')"
    assert workspace.run_python(sandbox, code).observation == "False"
    workspace.discard(other)


def test_a_write_past_the_disk_limit_is_cancelled_and_removed(sandbox):
    outcome = sandbox.run(Statement("CREATE TABLE big AS SELECT uuid() a FROM range(10000000)"))
    assert outcome.observation.startswith("Error: [DISK_LIMIT]") and not outcome.repeatable
    assert not list(sandbox.folder.rglob("*.parquet"))
    assert not sandbox.run(Statement("CREATE TABLE big (a INT)")).error


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(1000)",
        "import os; os.kill(os.getpid(), 19)",
        f"while True:\n  try: spark.sql({ENDLESS!r}).collect()\n  except Exception: pass",
    ],
)
def test_a_call_past_its_time_ends_its_kernel_and_its_spark_work(workspace, sandbox, code):
    kernel = kernel_of(workspace, sandbox)
    sandbox.timeout_s = 1.5
    result = workspace.run_python(sandbox, f"print('started')\n{code}")
    assert result.error and result.observation.startswith("started\nError: [TIMEOUT]")
    assert not kernel.is_running()
    wait_until_spark_is_idle(workspace)
    sandbox.timeout_s = 120
    assert workspace.run_python(sandbox, "1 + 1").observation == "2"


def test_a_kernel_ends_with_its_sandbox(workspace):
    sandbox = workspace.new_sandbox()
    kernel = kernel_of(workspace, sandbox)
    workspace.discard(sandbox)
    assert not kernel.is_running()


def test_a_sandbox_leaves_nothing_on_disk(workspace):
    sandbox = workspace.new_sandbox()
    sandbox.build(Fixture(()))
    assert not sandbox.run(Statement("CREATE TABLE t AS SELECT 1 a")).error
    session_id = sandbox.session.id
    workspace.discard(sandbox)
    assert not sandbox.folder.exists()
    assert not list(sandbox.folder.parent.rglob(f"*{session_id}*"))


def test_the_death_of_the_kernels_parent_is_our_failure(workspace, sandbox):
    parent = kernel_of(workspace, sandbox).parent()
    assert parent.ppid() == os.getpid()
    parent.kill()
    with pytest.raises(InfrastructureError):
        workspace.run_python(sandbox, "1")
    fresh = workspace.new_sandbox()
    assert workspace.run_python(fresh, "1").observation == "1"
    workspace.discard(fresh)
