"""Statements of Databricks' that take more than one rewritten text. `recognise` lists them."""

import re

from delta_world.core.sql_lexer import Token, tokenize
from delta_world.workspace.commands import analyze, clustering, describe, keys, undrop, writes
from delta_world.workspace.commands.context import Command, Context, Text

__all__ = ["Command", "Context", "recognise"]

_RECOGNISERS = (
    analyze.analyze_table,
    analyze.analyze_tables,
    writes.clone,
    describe.describe,
    writes.insert,
    keys.create_table,
    keys.add_key,
    keys.drop_key,
    clustering.alter,
    writes.star_except,
    undrop.drop_table,
    undrop.drop_schema,
    undrop.undrop,
    undrop.show_dropped,
)


def recognise(sql: str) -> Command | None:
    """`None` for a statement that Spark answers by itself, if only with an error."""
    tokens = tokenize(sql)
    text = Text(_without_comments(sql, tokens), tokens)
    return next((command for recogniser in _RECOGNISERS if (command := recogniser(text))), None)


def _without_comments(sql: str, tokens: list[Token]) -> str:
    """Spark may end a comment elsewhere than we do, and would then check another statement than the one we perform."""
    parts, end = [], 0
    for token in tokens:
        parts += [re.sub(r"[^\n]", " ", sql[end : token.start]), token.text]
        end = token.end
    return "".join(parts)
