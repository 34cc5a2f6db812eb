"""Statements of Databricks' that take more than one rewritten text. `recognise` lists them."""

from delta_world.core.sql_lexer import tokenize
from delta_world.workspace.commands import analyze, clone, clustering, describe, insert, keys, merge, undrop
from delta_world.workspace.commands.context import Command, Context, Text

__all__ = ["Command", "Context", "recognise"]

_RECOGNISERS = (
    analyze.analyze_table,
    analyze.analyze_tables,
    clone.clone,
    describe.describe,
    insert.insert,
    keys.create_table,
    keys.add_key,
    keys.drop_key,
    clustering.create_auto,
    clustering.alter,
    merge.star_except,
    undrop.drop_table,
    undrop.drop_schema,
    undrop.undrop,
    undrop.show_dropped,
)


def recognise(sql: str) -> Command | None:
    """`None` for a statement that Spark answers by itself, if only with an error."""
    text = Text(sql, tokenize(sql))
    return next((command for recogniser in _RECOGNISERS if (command := recogniser(text))), None)
