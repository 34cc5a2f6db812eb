"""What every rule of the dialect is made of."""

from collections.abc import Iterable

from delta_world.core.sql_lexer import Token, words_at

SPARK_CATALOG = "spark_catalog"

Edit = tuple[int, int, str]
"""Put the text in the place of the characters from one offset to the other."""


def apply(sql: str, edits: Iterable[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def dotted_name(tokens: list[Token], index: int) -> list[str]:
    """The parts of the name that starts at `index`. It takes `2 * len(parts) - 1` tokens."""
    parts = []
    while index < len(tokens) and (part := tokens[index].name) is not None:
        parts.append(part)
        if not words_at(tokens, index + 1, "."):
            break
        index += 2
    return parts


def literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return "NULL" if value is None else str(value)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
