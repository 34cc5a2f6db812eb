"""Other ways that Databricks has to say what Spark can do."""

from collections.abc import Iterator
from itertools import takewhile

from delta_world.core.sql_lexer import Token, words_at
from delta_world.workspace.dialect.edits import Edit, dotted_name

CLUSTER_BY_AUTO = "clusterByAuto"
"""The property that marks such a table."""

CREATES_TABLE = (("CREATE", "TABLE"), ("CREATE", "OR", "REPLACE", "TABLE"), ("REPLACE", "TABLE"))
_PARAMETERS = {
    "ANSI_MODE": "spark.sql.ansi.enabled",
    "LEGACY_TIME_PARSER_POLICY": "spark.sql.legacy.timeParserPolicy",
    "TIMEZONE": "spark.sql.session.timeZone",
}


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
