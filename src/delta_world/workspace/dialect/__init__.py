"""Turn SQL as Databricks users write it into SQL that open-source Spark reads."""

from dataclasses import dataclass

from delta_world.core.sql_lexer import tokenize
from delta_world.workspace.dialect import metadata, spellings, views
from delta_world.workspace.dialect.edits import SPARK_CATALOG, apply
from delta_world.workspace.dialect.metadata import Directory
from delta_world.workspace.dialect.qualify import first_qualify

__all__ = ["SPARK_CATALOG", "Directory", "Translation", "translate"]

_RULES = (
    spellings.use_catalog,
    spellings.show_catalogs,
    spellings.current_catalog,
    spellings.version_suffix,
    spellings.column_qualifier,
    spellings.two_part_names,
    spellings.comment_on_column,
    spellings.create_clustered_auto,
    spellings.parameter,
    spellings.every_element,
)
_MAX_QUALIFIES = 32


@dataclass(frozen=True)
class Translation:
    sql: str
    commands: dict[str, str]
    """Statements whose results `sql` reads as tables, by the name it uses for each."""


def translate(sql: str, directory: Directory | None = None) -> Translation:
    """Without a directory, what needs one is left for Spark to refuse."""
    tokens = tokenize(sql)
    edits = [edit for rule in _RULES for edit in rule(tokens)]
    commands: views.Views = {}
    if directory is not None:
        commands, uses = views.information_schema(tokens, directory)
        edits += [*metadata.show_create_table(tokens, directory), *uses]
    for _ in range(_MAX_QUALIFIES):
        if edits:
            sql = apply(sql, edits)
            tokens = tokenize(sql)
        if not (edits := list(first_qualify(sql, tokens))):
            break
    described, edits = views.described(sql, tokens, directory)
    return Translation(apply(sql, edits), commands | described)
