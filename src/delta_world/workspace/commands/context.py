"""What every command is made of: the text that it reads, and the session that it acts in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql.connect import proto

from delta_world.core.sql_lexer import Token, closing, tokenize, words_at
from delta_world.workspace.allowlist.allowed import not_allowed
from delta_world.workspace.allowlist.disk import DiskQuota
from delta_world.workspace.catalog import Catalog, Entry
from delta_world.workspace.connection import Connection
from delta_world.workspace.dialect.edits import Edit, apply, dotted_name
from delta_world.workspace.dialect.spellings import CREATES_TABLE
from delta_world.workspace.directory import SessionDirectory
from delta_world.workspace.files import list_files
from delta_world.workspace.gateway import Admitted, Effect

OK = pa.table({})


@dataclass(frozen=True)
class Text:
    sql: str
    tokens: list[Token]

    def at(self, index: int, *words: str) -> bool:
        return words_at(self.tokens, index, *words)

    def after(self, index: int, *words: str) -> int:
        """The index after these words, which are optional."""
        return index + len(words) * self.at(index, *words)

    def find(self, *words: str, start: int = 0) -> int | None:
        """Where these words first stand outside all parentheses."""
        indexes = range(start, len(self.tokens))
        return next((i for i in indexes if self.tokens[i].depth == 0 and self.at(i, *words)), None)

    def verb(self, word: str) -> int | None:
        """Where the statement's own verb stands, if it is this one. Common table expressions may come before it."""
        if self.at(0, "WITH"):
            index = self.find(")", word)
            return None if index is None else index + 1
        return 0 if self.at(0, word) else None

    def created(self) -> tuple[list[str], int]:
        """As `name`, for the table of a CREATE or REPLACE TABLE."""
        start = next((len(words) for words in CREATES_TABLE if self.at(0, *words)), None)
        return ([], 0) if start is None else self.name(self.after(start, "IF", "NOT", "EXISTS"))

    def altered(self) -> tuple[list[str], int]:
        return self.name(2) if self.at(0, "ALTER", "TABLE") else ([], 0)

    def name(self, index: int) -> tuple[list[str], int]:
        """The parts of the name at `index`, none if there is no name, and the index after it."""
        if self.at(index, "IDENTIFIER", "(") and self.at(index + 3, ")") and self.tokens[index + 2].kind == "string":
            return dotted_name(tokenize(self.tokens[index + 2].text[1:-1]), 0), index + 4
        parts = dotted_name(self.tokens, index)
        return parts, index + max(2 * len(parts) - 1, 0)

    def items(self, opening: int) -> list[range]:
        """The tokens of each item in the parenthesised list at `opening`; none if there is no such list."""
        if not self.at(opening, "(") or (end := closing(self.tokens, opening)) is None:
            return []
        cuts, angles = [opening], 0
        for index in range(opening + 1, end):
            if (token := self.tokens[index]).depth == self.tokens[opening].depth + 1:
                angles += token.text == "<" and self.tokens[index - 1].upper in ("ARRAY", "MAP", "STRUCT")
                angles -= token.text == ">" and angles > 0
                cuts += [index] * (token.text == "," and not angles)
        return [range(start + 1, stop) for start, stop in zip(cuts, [*cuts[1:], end], strict=True)]

    def names(self, opening: int) -> tuple[list[str], int]:
        """The plain names in the list at `opening`, none if it holds anything else, and the index after it."""
        items = self.items(opening)
        names = [name for item in items if len(item) == 1 and (name := self.tokens[item.start].name)]
        return (names, items[-1].stop + 1) if names and len(names) == len(items) else ([], opening)

    def between(self, start: int, stop: int | None = None) -> str:
        tokens = self.tokens[start:stop]
        return self.sql[tokens[0].start : tokens[-1].end] if tokens else ""

    def edit(self, start: int, stop: int, text: str = "") -> Edit:
        """Put `text` in the place of the tokens from `start` to before `stop`."""
        return self.tokens[start].start, self.tokens[stop - 1].end, text

    def edited(self, *edits: Edit) -> str:
        return apply(self.sql, edits)


@dataclass(frozen=True)
class Command:
    sql: str
    """Its nearest in Spark's SQL. The gateway checks this, so it must have every name and expression of the agent's."""
    perform: "Callable[[Context], pa.Table]"
    effect: Effect | None = None
    """If it is not that of `sql`."""


@dataclass
class Context:
    """One run of a command."""

    admitted: Admitted
    admit: Callable[[str], Admitted]
    connection: Connection
    catalog: Catalog
    directory: SessionDirectory
    quota: DiskQuota
    conf: Any
    """The session's `SQLConf`."""
    left_s: float

    def run(self, sql: str | None = None) -> pa.Table:
        """Run the command's own `sql`, or another statement that has still to pass the gateway."""
        admitted = self.admitted if sql is None else self.admit(sql)
        if self.admitted.effect.reads_only and not admitted.effect.reads_only:
            raise not_allowed("A write inside a statement that only reads")
        return self._fetch(admitted)

    def run_unchecked(self, sql: str) -> pa.Table:
        """Only for a text in which nothing is the agent's but the name of a table that exists."""
        return self._fetch(Admitted(proto.Relation(sql=proto.SQL(query=sql)), Effect.TABLES, describes=True))

    def delta_table(self, name: Sequence[str]) -> Entry | None:
        entry = self.directory.find(name)
        return entry if entry and entry.delta and entry.location else None

    @contextmanager
    def setting(self, key: str, value: str) -> Iterator[None]:
        """A session that writes runs nothing else meanwhile."""
        before = self.conf.getConfString(key) if self.conf.contains(key) else None
        self.conf.setConfString(key, value)
        try:
            yield
        finally:
            self.conf.unsetConf(key) if before is None else self.conf.setConfString(key, before)

    @contextmanager
    def new_files(self) -> Iterator[list[Path]]:
        """Gives a list that afterwards holds what was made meanwhile."""
        before = list_files(self.quota.folder)
        made: list[Path] = []
        try:
            yield made
        finally:
            made += [self.quota.folder / name for name in sorted(list_files(self.quota.folder).keys() - before.keys())]

    def _fetch(self, admitted: Admitted) -> pa.Table:
        before = self.connection.charged_s
        try:
            return self.connection.fetch(admitted, self.left_s)
        finally:
            self.left_s -= self.connection.charged_s - before


def strings(columns: Sequence[str], rows: Sequence[Sequence[str | None]]) -> pa.Table:
    return pa.table({name: pa.array([row[i] for row in rows], pa.string()) for i, name in enumerate(columns)})
