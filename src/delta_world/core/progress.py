"""What a command prints while it works. Text from files, users and models is made harmless first."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rich import progress as bars
from rich.console import Console

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""The control characters but for tab and line feed, and those that change the direction of text."""


def printable(text: str) -> str:
    r"""Spell out what a terminal would obey: an escape becomes `\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, for a name, which must not start a line of its own."""
    return printable(text).replace("\n", r"\n")


class Progress:
    """Plain lines, with bars below them on a terminal.

    With `as_json`, standard output holds only the records, one JSON object a line, and the rest goes to standard error.
    """

    def __init__(self, *, as_json: bool = False) -> None:
        self._as_json = as_json
        self._last_active = monotonic()
        self._stream = sys.stderr if as_json else sys.stdout
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
        )

    @property
    def idle_s(self) -> float:
        """The time since the last line, record, advance of a bar or `touch`."""
        return monotonic() - self._last_active

    def touch(self) -> None:
        """Note that work was done which has nothing to show."""
        self._last_active = monotonic()

    def line(self, text: str) -> None:
        """Show text to a person, at once. Control characters in it are spelled out."""
        self.touch()
        text = printable(text)
        if self._bars.tasks:
            self._bars.console.out(text, highlight=False)
        else:
            print(text, file=self._stream, flush=True)

    def record(self, record: Mapping[str, Any], text: str) -> None:
        """Report a result: as a record to a program that asked for JSON, and otherwise as text."""
        self.touch()
        if self._as_json:
            print(json.dumps(record), flush=True)
        else:
            self.line(text)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Give a function that advances a bar by one. Bars nest, and show nothing off a terminal."""
        if not self._stream.isatty() or (self._as_json and sys.stdout.isatty()):
            yield self.touch
            return
        task = self._bars.add_task(one_line(label), total=total)
        self._bars.start()

        def advance() -> None:
            self.touch()
            self._bars.advance(task)

        try:
            yield advance
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()
