"""What a long command shows while it works."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rich import progress as bars
from rich.console import Console

from delta_world.core.terminal import one_line, printable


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

    def record(self, figures: Mapping[str, Any], text: str) -> None:
        """Report a result: as figures to a program that asked for JSON, and otherwise as text."""
        self.touch()
        if self._as_json:
            print(json.dumps(figures), flush=True)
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
