"""The one way from an agent to Spark: it translates a statement, checks it, and says what it can change."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pyspark.sql.connect import proto

from delta_world.workspace.allowlist.allowed import INSPECTING_NODES, SCRIPT_NODES, SESSION_NODES, WRITING_NODES
from delta_world.workspace.allowlist.checks import Checks
from delta_world.workspace.allowlist.parsing import Allowlist
from delta_world.workspace.dialect import Directory, translate
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import CATALOG

MAX_STATEMENT_LENGTH = 2**20


class Effect(Enum):
    QUERY = auto()
    """Reads tables."""
    INSPECT = auto()
    """A command that changes nothing: DESCRIBE, SHOW, EXPLAIN."""
    TABLES = auto()
    """May change tables or the catalog, and nothing else."""
    SESSION = auto()
    """May also change what only a live session holds: temporary views, variables, `USE`, `SET`."""

    @property
    def reads_only(self) -> bool:
        return self in (Effect.QUERY, Effect.INSPECT)


@dataclass(frozen=True)
class Admitted:
    relation: proto.Relation
    effect: Effect
    describes: bool
    """Whether its result may hold the server's own ids and names, and not only the agent's data."""


class Gateway:
    """The gateway of one Spark session."""

    def __init__(self, allowlist: Allowlist, session: Any, directory: Directory) -> None:
        self._directory = directory
        self.checks = Checks(allowlist, session)
        allowlist.java.aliasCatalog(session, CATALOG)

    def admit(self, sql: str) -> Admitted:
        """Raises `StatementError` if the statement does not parse, or is not allowed."""
        if len(sql) > MAX_STATEMENT_LENGTH:
            raise StatementError(f"[STATEMENT_TOO_LONG] A statement may hold {MAX_STATEMENT_LENGTH} characters.")
        translation = translate(sql, self._directory)
        relation = proto.Relation(sql=proto.SQL(query=translation.sql))
        effect = _effect(self.checks.statement(translation.sql))
        if translation.commands:
            relation = proto.Relation(with_relations=proto.WithRelations(root=relation))
            for name, command in translation.commands.items():
                alias = proto.SubqueryAlias(input=self.admit(command).relation, alias=name)
                relation.with_relations.references.add(subquery_alias=alias)
        return Admitted(relation, effect, effect is not Effect.QUERY or bool(translation.commands))


def _effect(kinds: list[str]) -> Effect:
    """From the kinds of a plan's nodes, the root's first."""
    if not SCRIPT_NODES.isdisjoint(kinds):
        return Effect.SESSION  # Even under EXPLAIN: Spark runs these while it analyses them.
    if kinds[0] in INSPECTING_NODES:
        return Effect.INSPECT
    if not SESSION_NODES.isdisjoint(kinds):
        return Effect.SESSION
    return Effect.QUERY if WRITING_NODES.isdisjoint(kinds) else Effect.TABLES
