"""QUALIFY, which filters on window functions. The condition becomes a column of a subquery, and is dropped outside."""

from collections.abc import Iterator

from delta_world.core.sql_lexer import Token, words_at
from delta_world.workspace.dialect.edits import Edit

_COLUMN = "`qualify condition`"
_SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT", "MINUS")
_AFTER_ORDER = ("LIMIT", "OFFSET", ";", *_SET_OPERATORS)
_AFTER_CONDITION = ("ORDER", "SORT", "WINDOW", *_AFTER_ORDER)
# Beside these, the word is a name: `t.qualify`, `AS qualify`, `WHERE qualify = 1`, `FROM t qualify JOIN u`.
_BEFORE_A_NAME = (".", ",", "(", "=", "<", ">", "AS", "BY", "FROM", "JOIN", "ON", "WHERE", "HAVING", "AND", "OR", "NOT")
_AFTER_A_NAME = (".", ",", ")", "=", "ON", "WHERE", "GROUP", "JOIN", *_AFTER_CONDITION)


def first_qualify(sql: str, tokens: list[Token]) -> Iterator[Edit]:
    """The edits for one QUALIFY. Others may lie inside its condition, so each takes a pass of its own."""
    for at, token in enumerate(tokens[:-1]):
        if token.upper != "QUALIFY" or tokens[at - 1].upper in _BEFORE_A_NAME or tokens[at + 1].upper in _AFTER_A_NAME:
            continue
        level = _level(tokens, at)
        select = max((i for i in level if i < at and tokens[i].upper == "SELECT"), default=at)
        sources = [i for i in level if select < i < at and tokens[i].upper == "FROM"]
        if source := next((i for i in sources if not words_at(tokens, i - 1, "DISTINCT")), None):
            yield from _rewrite(sql, tokens, level, select, source, at)
            return


def _rewrite(sql: str, tokens: list[Token], level: list[int], select: int, source: int, at: int) -> Iterator[Edit]:
    def last_before(words: tuple[str, ...]) -> Token:
        return tokens[next((i for i in level if i > at and tokens[i].upper in words), level[-1] + 1) - 1]

    distinct = tokens[select + 1].upper == "DISTINCT"
    in_set_operation = any(
        tokens[i].upper in _SET_OPERATORS and not words_at(tokens, i - 1, "*") for i in level if i < select
    )
    condition_end = last_before(_AFTER_CONDITION).end
    # The order goes inside when it is this SELECT's own, since it may name columns that are not selected.
    inner_end = last_before(("ORDER", *_AFTER_ORDER) if distinct or in_set_operation else _AFTER_ORDER).end
    outer = f"SELECT {'DISTINCT ' * distinct}* EXCEPT ({_COLUMN}) FROM (SELECT"
    yield tokens[select].start, tokens[select + distinct].end, outer
    yield tokens[source].start, tokens[source].start, f", ({sql[tokens[at].end : condition_end]}) AS {_COLUMN} "
    yield tokens[at].start, condition_end, ""
    yield inner_end, inner_end, f") WHERE {_COLUMN}"


def _level(tokens: list[Token], index: int) -> list[int]:
    """The tokens inside the same parentheses as this one, without those in deeper ones."""
    depth = tokens[index].depth
    start = next((i for i in range(index, -1, -1) if tokens[i].depth < depth), -1) + 1
    end = next((i for i in range(index, len(tokens)) if tokens[i].depth < depth), len(tokens))
    return [i for i in range(start, end) if tokens[i].depth == depth]
