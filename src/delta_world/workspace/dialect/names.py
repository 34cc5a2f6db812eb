"""Ways to name a catalog or a version that Spark lacks. For the rest, `workspace` is an alias inside Spark."""

import re
from collections.abc import Iterator
from itertools import pairwise

from delta_world.core.sql_lexer import Token, words_at
from delta_world.workspace.dialect.edits import SPARK_CATALOG, Edit, dotted_name
from delta_world.workspace.fixture import CATALOG


def use_catalog(tokens: list[Token]) -> Iterator[Edit]:
    """`USE CATALOG c`."""
    if len(tokens) == 3 and words_at(tokens, 0, "USE", "CATALOG"):
        yield tokens[0].start, tokens[0].end, "SET"


def show_catalogs(tokens: list[Token]) -> Iterator[Edit]:
    if words_at(tokens, 0, "SHOW", "CATALOGS"):
        pattern = tokens[-1].text if tokens[-1].kind == "string" else "'*'"
        matches = f"catalog RLIKE '(?i)^(' || replace({pattern}, '*', '.*') || ')$'"
        yield 0, tokens[-1].end, f"SELECT catalog FROM VALUES ('{CATALOG}') AS catalogs(catalog) WHERE {matches}"


def current_catalog(tokens: list[Token]) -> Iterator[Edit]:
    for index, token in enumerate(tokens):
        if words_at(tokens, index, "CURRENT_CATALOG", "(", ")"):
            alone = len(tokens) == 4 and tokens[0].upper == "SELECT"
            yield token.start, tokens[index + 2].end, f"'{CATALOG}'" + (" AS `current_catalog()`" if alone else "")


def version_suffix(tokens: list[Token]) -> Iterator[Edit]:
    """`table@v3`."""
    for at, version in pairwise(tokens):
        if at.text == "@" and re.fullmatch(r"V\d+", version.upper):
            yield at.start, version.end, f" VERSION AS OF {version.text[1:]}"


def column_qualifier(tokens: list[Token]) -> Iterator[Edit]:
    """`workspace.schema.table.column`: Spark matches a column's qualifier against the catalog's own name."""
    for index, token in enumerate(tokens):
        dotted = token.name == CATALOG and all(words_at(tokens, index + step, ".") for step in (1, 3, 5))
        if dotted and not words_at(tokens, index - 1, "."):
            yield token.start, token.end, SPARK_CATALOG


def two_part_names(tokens: list[Token]) -> Iterator[Edit]:
    """Drop `workspace.` where Spark takes no catalog: after `RENAME TO`, and in `CREATE TABLE ... LIKE`."""
    source = next((token.upper for token in tokens if token.upper in ("LIKE", "AS")), None)
    creates_like = words_at(tokens, 0, "CREATE", "TABLE") and source == "LIKE"
    for index, token in enumerate(tokens):
        takes_two = creates_like or words_at(tokens, index - 2, "RENAME", "TO")
        if takes_two and token.name == CATALOG and len(dotted_name(tokens, index)) == 3:
            yield token.start, tokens[index + 2].start, ""
