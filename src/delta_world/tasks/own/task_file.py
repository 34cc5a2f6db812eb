"""A task written in YAML: its keys, and errors that give the line."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.settings.yaml_text import MOST_BYTES, line_of, parse_yaml
from delta_world.workspace.fixture import CATALOG, UserTable


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


Texts = Annotated[tuple[Annotated[str, Field(pattern=r"\S")], ...], BeforeValidator(_listed)]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    prompt: Annotated[Texts, Field(min_length=1)]
    title: str = ""
    tables: dict[str, str] = {}
    setup: Texts = ()
    parameters: str | None = None
    solution: Texts = ()
    answer: str | None = None
    answer_query: str | None = None
    checks: Texts = ()
    may_change: Texts = ()


@dataclass(frozen=True)
class TaskFile:
    path: Path
    content: bytes
    keys: Keys

    def place(self, *keys: str | int) -> str:
        return f"{self.path}, line {line_of(self.content, keys)}"

    def error(self, message: object, *keys: str | int) -> UserError:
        return UserError(f"{self.place(*keys)}: {message}")

    def tables(self) -> tuple[UserTable, ...]:
        tables: dict[str, UserTable] = {}
        for name, place in self.keys.tables.items():
            try:
                add_table(tables, name, self.path.parent / expand_home(place))
            except UserError as error:
                raise self.error(error, "tables", name) from None
        return tuple(tables.values())


def add_table(tables: dict[str, UserTable], name: str, path: Path) -> None:
    """Add a user's table under its full name."""
    from delta_world.workspace.user_tables import signature_of  # Imports pyspark.

    name, path = full_name(name), path.resolve()
    if name in tables:
        raise UserError(f"The table {name} is given twice.")
    tables[name] = UserTable(name, path, hashlib.sha256(repr(signature_of(path)).encode()).hexdigest())


def full_name(name: str) -> str:
    """From `table`, `schema.table` or `workspace.schema.table`."""
    parts = name.strip().lower().split(".")
    parts = [CATALOG, "default"][: max(0, 3 - len(parts))] + parts
    if len(parts) > 3 or parts[0] != CATALOG or not all(re.fullmatch(r"\w{1,128}", part, re.ASCII) for part in parts):
        raise UserError(f"{name!r} is not a table's name. One is schema.table, in letters, digits and underscores.")
    return ".".join(parts)


def read_task_file(path: Path) -> TaskFile:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    tree = parse_yaml(content, str(path))
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold `key: value` pairs, such as `prompt: ...`.")
    try:
        task = TaskFile(path, content, Keys.model_validate({str(key).lower(): own for key, own in tree.items()}))
    except ValidationError as error:
        first = min(error.errors(), key=lambda own: own["type"] != "extra_forbidden")
        key, line = first["loc"][0], line_of(content, first["loc"])
        if first["type"] == "extra_forbidden":
            fault = f"there is no key `{key}`. The keys are {', '.join(Keys.model_fields)}"
        elif first["type"] in ("missing", "too_short", "string_pattern_mismatch"):
            fault = f"`{key}` is missing or empty"
        elif first["type"] == "string_type" and isinstance(first["input"], dict):
            fault = f"`{key}` needs text here. Put it in quotes, since it holds `: ` or starts with `{{`"
        else:
            fault = f"`{key}`: {first['msg'].lower()}"
        raise UserError(f"{path}, line {line}: {fault}.") from None
    keys = task.keys
    if keys.answer is not None and keys.answer_query is not None:
        raise task.error("give `answer` or `answer_query`, not both.", "answer_query")
    if not (keys.solution or keys.checks or keys.answer_query or keys.answer is not None):
        raise UserError(f"{path} does not say what passes. Give it a `solution`, an `answer` or `checks`.")
    return task
