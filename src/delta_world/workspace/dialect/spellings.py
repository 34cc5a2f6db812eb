"""Other ways that Databricks has to say what Spark can do, or to name a catalog or a version.

For the rest, `workspace` is an alias inside Spark.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from delta_world.core.sql_lexer import Token, words_at
from delta_world.workspace.dialect.edits import SPARK_CATALOG, Edit, dotted_name
from delta_world.workspace.fixture import CATALOG

CLUSTER_BY_AUTO = "clusterByAuto"
"""The property that marks such a table."""

CREATES_TABLE = (("CREATE", "TABLE"), ("CREATE", "OR", "REPLACE", "TABLE"), ("REPLACE", "TABLE"))
_PARAMETERS = {
    "ANSI_MODE": "spark.sql.ansi.enabled",
    "LEGACY_TIME_PARSER_POLICY": "spark.sql.legacy.timeParserPolicy",
    "TIMEZONE": "spark.sql.session.timeZone",
}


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


def comment_on_column(tokens: list[Token]) -> Iterator[Edit]:
    """`COMMENT ON COLUMN table.column IS {'text' | NULL}`."""
    column = 2 * len(dotted_name(tokens, 3)) + 1
    if words_at(tokens, 0, "COMMENT", "ON", "COLUMN") and column > 3 and words_at(tokens, column + 1, "IS"):
        yield tokens[0].start, tokens[2].end, "ALTER TABLE"
        yield tokens[column - 1].start, tokens[column - 1].end, " ALTER COLUMN "
        removes = words_at(tokens, column + 2, "NULL")
        yield tokens[column + 1].start, tokens[column + 1 + removes].end, "COMMENT" + " ''" * removes


def create_clustered_auto(tokens: list[Token]) -> Iterator[Edit]:
    """`CREATE TABLE ... CLUSTER BY AUTO`. Beside PARTITIONED BY it is left for Spark to refuse."""
    if not any(words_at(tokens, 0, *verb) for verb in CREATES_TABLE):
        return
    clauses = list(takewhile(lambda i: tokens[i].upper != "AS", (i for i, t in enumerate(tokens) if t.depth == 0)))
    auto, properties, partitions = (
        next((i for i in clauses if words_at(tokens, i, *words)), None)
        for words in (("CLUSTER", "BY", "AUTO"), ("TBLPROPERTIES", "("), ("PARTITIONED", "BY"))
    )
    mark = f"'{CLUSTER_BY_AUTO}' = 'true'"
    if auto and not partitions:
        yield tokens[auto].start, tokens[auto + 2].end, "" if properties else f"TBLPROPERTIES ({mark})"
        if properties:
            yield tokens[properties + 1].end, tokens[properties + 1].end, f"{mark}, "


def parameter(tokens: list[Token]) -> Iterator[Edit]:
    """`SET ANSI_MODE = false`, and the like."""
    sets = (len(tokens) == 2 or words_at(tokens, 2, "=")) and tokens[0].upper in ("SET", "RESET")
    if sets and (setting := _PARAMETERS.get(tokens[1].upper)):
        yield tokens[1].start, tokens[1].end, setting
        if len(tokens) == 4 and tokens[3].kind == "string":
            yield tokens[3].start, tokens[3].end, tokens[3].text[1:-1]


def every_element(tokens: list[Token]) -> Iterator[Edit]:
    """`[*]` in a JSON path. Spark's parser takes it only as a field's name, which `Databricks.java` knows."""
    for index, token in enumerate(tokens):
        if token.text == "[" and words_at(tokens, index + 1, "*", "]"):
            yield token.start, tokens[index + 2].end, "['[*]']"
