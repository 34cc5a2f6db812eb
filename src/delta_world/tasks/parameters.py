"""The rows of a task's `parameters` query, each of which is an instance, and how they get into its texts."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from filelock import FileLock

from delta_world.core.errors import UserError
from delta_world.core.files import write_text
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.dialect.edits import literal
from delta_world.workspace.files import cache_folder
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Fixture
from delta_world.workspace.render import render_error

MOST_ROWS = 10_000

Parameters = Mapping[str, Sequence[str]]
"""By name: the value as a prompt shows it, and as a SQL literal."""

_SPLIT_OF_ROW = ("train", "dev", "train", "test-id", "train")
ROWS_TO_SPLIT = 4
"""With fewer, some split has none of its own."""
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_STRING_OR_PLACEHOLDER = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\{\w+\}""", re.DOTALL)


@dataclass
class Query:
    sql: str
    fixture: Fixture
    place: str
    """Where it was written."""
    known: list[Parameters] | None = None

    def rows(self, settings: WorkspaceSettings | None = None) -> list[Parameters]:
        """In an order that their values fix. Spark runs the query once for each version of the tables."""
        if self.known is None:
            settings = settings or WorkspaceSettings()
            tables = [(table.name, table.signature) for table in self.fixture.user_tables]
            key = repr((tables, [step.statement for step in self.fixture.setup], self.sql))
            path = cache_folder(settings) / "parameters" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_text(path, json.dumps(self._run(settings)))
            self.known = json.loads(path.read_bytes())
        return self.known

    def _run(self, settings: WorkspaceSettings) -> list[Parameters]:
        from delta_world.workspace.workspace import Workspace  # Imports pyspark.

        workspace = Workspace(settings)
        try:
            with workspace.built(self.fixture) as sandbox:
                result = sandbox.session.query(self.sql.strip().rstrip(";"), 600)
            names = [name.lower() for name in result.columns]
            rows = {json.dumps(dict(zip(names, map(_forms, row), strict=True))) for row in result.rows}
            if not 0 < len(rows) <= MOST_ROWS:
                raise StatementError(f"It gives {len(rows):,} different rows, and must give from 1 to {MOST_ROWS:,}.")
        except StatementError as error:
            raise UserError(f"{self.place}: the query fails. {render_error(str(error))}") from None
        finally:
            workspace.stop()
        return [json.loads(row) for row in sorted(rows, key=lambda row: hashlib.sha256(row.encode()).digest())]


def rows_of(split: str, rows: list[Parameters]) -> list[Parameters]:
    """Both test splits have the same rows. A split that would have none has them all."""
    wanted = "test-id" if split.startswith("test") else split
    return [row for index, row in enumerate(rows) if _SPLIT_OF_ROW[index % len(_SPLIT_OF_ROW)] == wanted] or rows


def unknown_names(text: str, parameters: Parameters) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(text) if name.lower() not in parameters]


def in_text(text: str, parameters: Parameters) -> str:
    return _PLACEHOLDER.sub(lambda found: parameters.get(found[1].lower(), [found[0]])[0], text)


def in_sql(sql: str, parameters: Parameters) -> str:
    """A value becomes a literal, or within a string a part of that string. It is never read as SQL."""

    def fill(found: re.Match[str]) -> str:
        if found[0].startswith("{"):
            return parameters.get(found[0][1:-1].lower(), [found[0]])[-1]
        return in_text(
            found[0], {name: [re.sub(r"""['"\\]""", r"\\\g<0>", own[0])] for name, own in parameters.items()}
        )

    return _STRING_OR_PLACEHOLDER.sub(fill, sql)


def _forms(value: Any) -> tuple[str, str]:
    match value:
        case None:
            return "NULL", "NULL"
        case bool():
            return str(value).lower(), str(value).lower()
        case int() | float() | Decimal():
            text = f"{value:f}" if isinstance(value, Decimal) else str(value)
            return text, f"({text})" if text.startswith("-") else text  # `--` would start a comment.
        case datetime():
            text = value.replace(tzinfo=None).isoformat(" ")
            return text, f"TIMESTAMP '{text}'"
        case date():
            return str(value), f"DATE '{value}'"
        case str():
            return value, literal(value)
    raise StatementError(f"A parameter must be a string, a number, a boolean, a date or a time, not {value!r}.")
