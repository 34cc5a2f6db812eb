"""Turn SQL as Databricks users write it into SQL that open-source Spark reads."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from delta_world.workspace.fixture import CATALOG
from delta_world.workspace.lexer import Token, closing, tokenize, words_at

SPARK_CATALOG = "spark_catalog"

Edit = tuple[int, int, str]
"""Put the text in the place of the characters from one offset to the other."""


@dataclass(frozen=True)
class Translation:
    sql: str
    commands: dict[str, str] = field(default_factory=dict)
    """Commands whose results `sql` reads as tables, by the name it uses for each."""


def translate(sql: str) -> Translation:
    for rule in (_use_catalog, _version_suffix, _column_qualifier, _current_catalog):
        sql = _apply(sql, list(rule(tokenize(sql))))
    commands = {f"described_{number}": span for number, span in enumerate(_described(tokenize(sql)))}
    edits = [(start, end, f"SELECT * FROM {name}") for name, (start, end) in commands.items()]
    return Translation(_apply(sql, edits), {name: sql[start:end] for name, (start, end) in commands.items()})


def _apply(sql: str, edits: list[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def _use_catalog(tokens: list[Token]) -> Iterator[Edit]:
    """`USE CATALOG c`."""
    if len(tokens) == 3 and words_at(tokens, 0, "USE", "CATALOG"):
        yield tokens[0].start, tokens[0].end, "SET"


def _version_suffix(tokens: list[Token]) -> Iterator[Edit]:
    """`table@v3`."""
    for at, version in pairwise(tokens):
        if at.text == "@" and re.fullmatch(r"V\d+", version.upper):
            yield at.start, version.end, f" VERSION AS OF {version.text[1:]}"


def _column_qualifier(tokens: list[Token]) -> Iterator[Edit]:
    """`workspace.schema.table.column`: Spark matches a column's qualifier against the catalog's own name."""
    for index, token in enumerate(tokens):
        dotted = all(words_at(tokens, index + step, ".") for step in (1, 3, 5))
        if token.name == CATALOG and dotted and not words_at(tokens, index - 1, "."):
            yield token.start, token.end, SPARK_CATALOG


def _current_catalog(tokens: list[Token]) -> Iterator[Edit]:
    for index, token in enumerate(tokens):
        if words_at(tokens, index, "CURRENT_CATALOG", "(", ")"):
            yield token.start, tokens[index + 2].end, f"'{CATALOG}'"


def _described(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """Where `DESCRIBE HISTORY t` or `DESCRIBE DETAIL t` stands as a subquery."""
    for index, token in enumerate(tokens):
        describes = any(
            words_at(tokens, index + 1, verb, what) for verb in ("DESCRIBE", "DESC") for what in ("HISTORY", "DETAIL")
        )
        if token.text == "(" and describes and (end := closing(tokens, index)):
            yield tokens[index + 1].start, tokens[end - 1].end
