"""A new server's first statements are many times slower than later ones, and that must not be an agent's time."""

from delta_world.core.errors import InfrastructureError
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Column, Commit, Fixture, Table
from delta_world.workspace.sandbox import Sandbox

_TABLE = Table("workspace.default.t", (Column("id", "INT"),), (Commit("create", ((1,),)),))
_STATEMENTS = ("SELECT count(*) FROM t WHERE id > 0", "INSERT INTO t VALUES (2)")
_TIMEOUT_S = 600


def warm_up(sandbox: Sandbox) -> None:
    sandbox.build(Fixture((_TABLE,)))
    try:
        for statement in _STATEMENTS:
            sandbox.session.query(statement, _TIMEOUT_S)
    except StatementError as error:
        raise InfrastructureError(f"The Spark server started, but cannot use a Delta table: {error}") from error
