"""The SQL that a `run_python` call stands for."""

import ast
import re
import warnings
from collections.abc import Iterator

from delta_world.core.sql_lexer import tokenize
from delta_world.evaluation.audit.shapes import VERBS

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
