"""The one way from an agent to Spark: it translates a statement, parses it, and says what it can change."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql.connect import proto

from delta_world.workspace.dialect import translate
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import CATALOG
from delta_world.workspace.lexer import tokenize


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


_INSPECTS = re.compile(r"Describe|Show|Explain")
_WRITES = re.compile(
    r"InsertIntoStatement|DeleteFromTable|UpdateTable|MergeIntoTable|RestoreTableStatement|OptimizeTableCommand"
    r"|AlterTable\w+|AlterColumns|AddColumns|DropColumns|RenameColumn|SetTableProperties|UnsetTableProperties"
    r"|(Create|Replace)Table(AsSelect)?|CreateView|CreateNamespace|TruncateTable"
)
_QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "(")


class Gateway:
    """The gateway of one Spark session."""

    def __init__(self, session: Any) -> None:
        state = session.sessionState()
        self._parser = state.sqlParser()
        self._catalog_manager = state.catalogManager()
        self._spellings: set[str] = set()
        self.learn_catalog_name(CATALOG)

    def admit(self, sql: str) -> Admitted:
        """Raises `StatementError` if the statement does not parse."""
        self.learn_catalog_name(sql)
        translation = translate(sql)
        relation = proto.Relation(sql=proto.SQL(query=translation.sql))
        effect = self._effect(translation.sql)
        if translation.commands:
            relation = proto.Relation(with_relations=proto.WithRelations(root=relation))
            for name, command in translation.commands.items():
                alias = proto.SubqueryAlias(input=self.admit(command).relation, alias=name)
                relation.with_relations.references.add(subquery_alias=alias)
        return Admitted(relation, effect, effect is not Effect.QUERY or bool(translation.commands))

    def learn_catalog_name(self, text: str) -> None:
        """Make each spelling of `workspace` in the text a second name of the session's own catalog.

        Delta works only in the catalog named `spark_catalog`. With the alias, Spark's own parser and analyzer find
        every name, in views and `IDENTIFIER` too. Spark has no setting for this, hence the private field.
        """
        for spelling in set(re.findall(CATALOG, text, re.IGNORECASE)) - self._spellings:
            catalogs = self._catalog_manager.getClass().getDeclaredField("catalogs")
            catalogs.setAccessible(True)
            catalogs.get(self._catalog_manager).put(spelling, self._catalog_manager.v2SessionCatalog())
            self._spellings.add(spelling)

    def _effect(self, sql: str) -> Effect:
        try:
            plan = self._parser.parsePlan(sql)
        except Py4JJavaError as error:
            cause = error.java_exception
            raise StatementError(cause.getMessage() or cause.getClass().getSimpleName()) from None
        name = plan.getClass().getSimpleName()
        if _INSPECTS.match(name):
            return Effect.INSPECT
        if _WRITES.fullmatch(name):
            return Effect.TABLES
        tokens = tokenize(sql)
        if tokens[0].upper in _QUERY_STARTS:
            return Effect.TABLES if _WRITES.search(plan.treeString()) else Effect.QUERY
        return Effect.SESSION
