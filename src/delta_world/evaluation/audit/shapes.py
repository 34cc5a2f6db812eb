"""A statement without its names and data, so that what was done on different tables can be compared."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from delta_world.core.sql_lexer import Token, split_sql, tokenize, words_at

_WRITES = """ALTER ANALYZE COMMENT CONVERT COPY CREATE DELETE DROP GENERATE INSERT MERGE MSCK OPTIMIZE REORG REPLACE
RESET RESTORE SET TRUNCATE UPDATE VACUUM"""
_READS = "CACHE DESC DESCRIBE EXPLAIN REFRESH SELECT SHOW USE WITH"
_TYPES = "BIGINT BOOLEAN DATE DECIMAL DOUBLE FLOAT INT INTEGER LONG SMALLINT STRING TINYINT"
_OPTIONAL = "AS BY COLUMN COLUMNS EXISTS FROM IF INTO OF OR REPLACE TABLE TO"
_CLAUSES = """ADD AFTER ALL AND ANTI APPLY ASC BETWEEN CASCADE CASE CHANGE CHECK CLONE CLUSTER COMPUTE CONSTRAINT CROSS
DATABASE DEEP DEFAULT DELTA DETAIL DISTINCT DRY ELSE END EVOLUTION EXCEPT EXTENDED FEATURE FIRST FOR FULL FUNCTION
GLOBAL GROUP HAVING HISTORY HOURS ILIKE IN INNER INTERSECT IS JOIN LAST LEFT LIKE LIMIT MATCHED NONE NOT NULL NULLS ON
OPTIONS ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED PURGE QUALIFY RENAME RETAIN RIGHT RLIKE RUN SCHEMA SEMI SHALLOW
STATISTICS TABLES TBLPROPERTIES TEMP TEMPORARY THEN TIMESTAMP TYPE UNION UNSET USING VALUES VERSION VIEW VIEWS WHEN
WHERE ZORDER"""

VERBS = frozenset(f"{_WRITES} {_READS}".split())
"""The words that a statement can start with."""
_KEYWORDS = VERBS | frozenset(f"{_TYPES} {_OPTIONAL} {_CLAUSES}".split())
_NOT_IN_ACTION = frozenset(f"{_TYPES} {_OPTIONAL}".split())
_STARTS_A_BODY = ("SELECT", "VALUES", "WHERE", "USING")
_BEFORE_A_NAME = (".", "TABLE", "INTO", "VIEW", "WITH", "EXISTS")
_BLANK = "_"
_METHODS = {
    "history": "DESCRIBE HISTORY _",
    "detail": "DESCRIBE DETAIL _",
    "restoreToVersion": "RESTORE TABLE _ TO VERSION AS OF _",
    "restoreToTimestamp": "RESTORE TABLE _ TO TIMESTAMP AS OF _",
    "merge": "MERGE INTO _",
    "delete": "DELETE FROM _",
    "optimize": "OPTIMIZE _",
    "vacuum": "VACUUM _",
    "insertInto": "INSERT INTO _",
    "saveAsTable": "INSERT INTO _",
    "writeTo": "INSERT INTO _",
}
"""Methods of `DeltaTable` and of a DataFrame, as the statements that they are closest to."""


@dataclass(frozen=True)
class Shape:
    text: str
    """Keywords, functions and property keys, with `_` for each name or value: `OPTIMIZE _ FULL`."""
    words: frozenset[str]
    """Those that it keeps, in upper case, but for the ones that another spelling would not have."""
    action: frozenset[str]
    """The words that say which change it makes, however the rest is spelled. Empty if it only looks."""

    @property
    def identity(self) -> frozenset[str]:
        """Equal for two spellings of one step."""
        return self.action or self.words

    def spelling(self, words: frozenset[str]) -> list[str]:
        """Some of its words, in its own order and case."""
        return list(dict.fromkeys(word for word in re.findall(r"[\w.]+", self.text) if word.upper() in words))


@lru_cache(maxsize=65536)
def shapes_of(sql: str) -> tuple[Shape, ...]:
    """One for each statement. It never fails, whatever a model wrote."""
    return tuple(_shape(tokenize(statement)) for statement in split_sql(sql))


def _shape(tokens: list[Token]) -> Shape:
    keys = _property_keys(tokens)
    parts: list[tuple[Token, str]] = []
    for index, token in enumerate(tokens):
        if part := keys.get(index, _part(tokens, index)):
            parts.append((token, part))
    words = {_bare(part) for _, part in parts if _bare(part)[:1].isalpha()} - set(_OPTIONAL.split())
    head = takewhile(lambda pair: pair[1] not in _STARTS_A_BODY, parts)
    action = {_bare(part) for token, part in head if part[0] == "'" or (not token.depth and part in _KEYWORDS)}
    if action & {"TEMP", "TEMPORARY"}:  # A temporary view is a way to write a query.
        return Shape(_text(parts), frozenset(words - action), frozenset())
    action = (action - _NOT_IN_ACTION) | {tokens[0].upper} if tokens[0].upper in _WRITES.split() else set()
    return Shape(_text(parts), frozenset(words), frozenset(action))


def _part(tokens: list[Token], index: int) -> str:
    token = tokens[index]
    if token.kind == "symbol":
        return token.text
    before = tokens[index - 1].upper if index else ""
    if token.kind != "word" or before == "." or words_at(tokens, index + 1, "."):
        return _BLANK
    if token.upper in _KEYWORDS:
        return "DESCRIBE" if token.upper == "DESC" and before in ("", "(") else token.upper
    is_function = words_at(tokens, index + 1, "(") and before not in _BEFORE_A_NAME
    return token.text.lower() if is_function else _BLANK


def _property_keys(tokens: list[Token]) -> dict[int, str]:
    """The key of each property or setting, quoted, at its first token; and nothing at its other tokens."""
    starts = [1] if tokens[0].upper in ("SET", "RESET") else []
    inside = False
    for index, token in enumerate(tokens):
        if not token.depth:
            inside = token.text == "(" and index > 0 and tokens[index - 1].upper in ("TBLPROPERTIES", "OPTIONS")
        if inside and token.text in ("(", ","):
            starts.append(index + 1)
    keys: dict[int, str] = {}
    for start in starts:
        if start < len(tokens) and tokens[start].kind != "symbol":
            end = start + 1
            while words_at(tokens, end, ".") and end + 1 < len(tokens):
                end += 2
            key = "".join(token.text.strip("'\"`") for token in tokens[start:end])
            keys |= dict.fromkeys(range(start, end), "") | {start: f"'{key}'"}
    return keys


def _bare(part: str) -> str:
    return part.strip("'").upper()


def _text(parts: list[tuple[Token, str]]) -> str:
    text = " ".join(part for _, part in parts)
    text = re.sub(r"\b_( [.,] _\b)+", _BLANK, text)
    return re.sub(r"(?<=\() | (?=[),])|(?<=[a-z]) (?=\()", "", text)


def sql_in(code: str) -> list[str]:
    """The statements in the code's strings and method calls, in order. Code that does not parse ran none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_statements(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _statements(node: ast.AST) -> Iterator[str]:
    if (text := _string(node)) is not None:
        tokens = tokenize(text)
        if len(tokens) > 1 and tokens[0].upper in VERBS:
            yield text
        return
    prints = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "print"
    for child in ast.iter_child_nodes(node):
        if not prints or _string(child) is None:
            yield from _statements(child)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
        yield _METHODS[node.func.attr]


def _string(node: ast.AST) -> str | None:
    """A string however it is put together, with `_` for each part that is filled in."""
    match node:
        case ast.Constant(value=str(text)):
            return re.sub(r"\{\w*\}|%[sd]\b", "_", text)
        case ast.JoinedStr(values=parts):
            return "".join(_string(part) or "_" for part in parts)
        case ast.BinOp(left=left, op=ast.Add(), right=right) if (start := _string(left)) is not None:
            return start + (_string(right) or "_")
    return None
