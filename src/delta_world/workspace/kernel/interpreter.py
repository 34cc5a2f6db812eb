"""Run the agent's code, as a notebook runs its cells."""

import ast
import errno
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd
from delta.connect.tables import DeltaTable
from pyspark.sql import DataFrame

from delta_world.workspace.kernel.client import Channel, open_session
from delta_world.workspace.kernel.wire import MAX_OUTPUT_BYTES, Frame, Wire
from delta_world.workspace.render import render_table

_DISPLAYED_ROWS = 10_000
_MAX_ERROR = 100_000
_CELL = "<cell>"


def interpret(wire: Wire, confine: Callable[[], None]) -> None:
    """Serve calls until the process is killed."""
    warnings.simplefilter("ignore")
    channel = Channel(wire)
    cells = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(cells).update(spark=open_session(channel), DeltaTable=DeltaTable, display=display)
    DataFrame.display = display  # type: ignore[attr-defined]
    confine()
    error = ""
    while True:
        with channel.lock:  # A thread of the agent's waits for the next call.
            wire.send(Frame.DONE, error[:_MAX_ERROR].encode(errors="replace"))
            code = wire.receive()[1].decode()
        error = _run(code, vars(cells))


def display(value: Any) -> None:
    """Show a DataFrame as `run_sql` shows a result, and print anything else."""
    if isinstance(value, DataFrame):
        value = render_table(value.columns, _rows(value), ordered=True, describes=True)
    elif isinstance(value, pd.DataFrame):
        rows = list(value.head(_DISPLAYED_ROWS).itertuples(index=False))
        value = render_table(list(map(str, value.columns)), rows, ordered=True, describes=True)
    print(value)


def _rows(frame: DataFrame) -> list[list[Any]]:
    return [[_plain(cell) for cell in row] for row in frame.limit(_DISPLAYED_ROWS).collect()]


def _plain(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_plain, cell))
    return cell.asDict(recursive=True) if hasattr(cell, "asDict") else cell


def _run(code: str, variables: dict[str, Any]) -> str:
    """Gives the error, or nothing."""
    try:
        tree = ast.parse(code, _CELL)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, _CELL, "exec"), variables)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), _CELL, "eval"), variables)
            if value is not None:
                print(repr(value))
    except SystemExit as error:
        return f"SystemExit: {error.code}"
    except BaseException as error:
        if isinstance(error, OSError) and error.errno == errno.EFBIG:
            return f"[OUTPUT_TOO_LARGE] A call may print {MAX_OUTPUT_BYTES // 2**20} MiB."
        return f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    return ""
