"""An episode's changes as a script for a person to review: SQL, or Python if a change needs some.

No text of a model's is in a comment. Its code is written out anew, without its own comments and control characters.
"""

import ast
import builtins
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from delta_world.core.progress import printable
from delta_world.core.sql_lexer import tokenize

_TEMPORARY_VIEW = re.compile(r"CREATE\s+(?:OR\s+REPLACE\s+)?(?:GLOBAL\s+)?TEMP\w*\s+VIEW\s+`?(\w+)", re.IGNORECASE)
_BUILDS_SQL = re.compile(r"\b(IDENTIFIER|EXECUTE)\b", re.IGNORECASE)
_USES_SESSION = re.compile(
    r"Temp(View|Table)|setCurrent|\b(conf|set|reset|use|declare|cache|view|function)\b(?!\()", re.IGNORECASE
)
_GIVEN_NAMES = {"spark", "DeltaTable", "display", *dir(builtins)}
_FAILED = "This call failed part of the way through, and what it had done by then stayed."
_PYTHON_START = """\
from delta.tables import DeltaTable
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()"""


@dataclass(frozen=True)
class Step:
    """A statement or a Python call that changed something, if only in the session."""

    code: str
    is_python: bool
    lasts: bool
    """Whether it changed the tables or the catalog."""
    failed: bool = False


@dataclass(frozen=True)
class ReviewScript:
    language: str
    """`sql` or `python`."""
    text: str
    """Empty if nothing was changed."""


def plain_sql(statement: str) -> str:
    """Without comments, and with control characters spelled out. Run this, so that the script is what ran."""
    parts, end = [], 0
    for token in tokenize(statement):
        gap = statement[end : token.start]
        indent = re.search(r"\n[ \t]*\Z", gap)
        parts.append(indent[0] if indent else gap and " ")
        is_escaping = token.kind == "string" and token.text[0] in "'\""
        parts.append(re.sub(r"\\?." if is_escaping else ".", _spelled_out, token.text, flags=re.DOTALL))
        end = token.end
    return "".join(parts).strip().rstrip(";")


def _spelled_out(found: re.Match[str]) -> str:
    character = found[0][-1]
    return found[0] if printable(character) == character else f"\\u{ord(character):04x}"


def review_script(steps: Sequence[Step], *, finished: bool, as_python: bool = False) -> ReviewScript:
    """The steps that last, and those before them that they may depend on."""
    kept: list[Step] = []
    for step in reversed(steps):
        if step.lasts or (kept and _may_be_needed(step, kept)):
            kept.insert(0, step)
    as_python = as_python or any(step.is_python for step in kept)
    mark = "#" if as_python else "--"
    blocks = [f"{mark} Written by a model, and run only on a copy of the tables. Review it before you run it."]
    if not finished:
        blocks[0] += f"\n{mark} The model was cut off, so the work may be half done."
    if as_python:
        blocks.append(_PYTHON_START + ("\ndisplay = print" if any("display" in _names(step) for step in kept) else ""))
    for step in kept:
        code = _python(step) if as_python else f"{step.code};"
        blocks.append(f"{mark} {_FAILED}\n{code}" if step.failed else code)
    return ReviewScript("python" if as_python else "sql", "\n\n".join(blocks) + "\n" if kept else "")


def _may_be_needed(step: Step, later: Sequence[Step]) -> bool:
    """Errs towards yes."""
    if step.is_python:
        shared = (_names(step) - _GIVEN_NAMES) & {name for own in later for name in _names(own)}
        return bool(shared or _USES_SESSION.search(step.code))
    if view := _TEMPORARY_VIEW.match(step.code):
        name = re.compile(rf"\b{view[1]}\b", re.IGNORECASE)
        return any(own.is_python or name.search(own.code) or _BUILDS_SQL.search(own.code) for own in later)
    return True


def _names(step: Step) -> set[str]:
    """The variables, functions, classes and modules that Python defines or uses."""
    names = set()
    for node in ast.walk(ast.parse(step.code)) if step.is_python else ():
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
    return names


def is_python(code: str) -> bool:
    """Whether it parses, and holds a statement."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return bool(ast.unparse(ast.parse(code)))
    return False


def _python(step: Step) -> str:
    if step.is_python:
        tree = ast.parse(step.code)
    else:
        is_plain = "\n" in step.code and not re.search(r'\\|"""|"\Z', step.code)
        call = f'spark.sql("""{step.code}""")' if is_plain else f"spark.sql({step.code!r})"
        if not step.failed:
            return call
        tree = ast.parse(call)
    if step.failed:
        body, tree = tree.body, ast.parse("try: pass\nexcept Exception as error: print(error)")
        [attempt] = tree.body
        assert isinstance(attempt, ast.Try)
        attempt.body = body
    return ast.unparse(tree)
