"""Turn SQL as Databricks users write it into SQL that open-source Spark reads."""

from collections.abc import Iterator
from dataclasses import dataclass

from delta_world.workspace.dialect import metadata, names
from delta_world.workspace.dialect.edits import SPARK_CATALOG, apply
from delta_world.workspace.dialect.metadata import Directory
from delta_world.workspace.dialect.qualify import first_qualify
from delta_world.workspace.lexer import Token, closing, tokenize, words_at

__all__ = ["SPARK_CATALOG", "Directory", "Translation", "translate"]

_NAME_RULES = (
    names.use_catalog,
    names.show_catalogs,
    names.current_catalog,
    names.version_suffix,
    names.column_qualifier,
    names.two_part_names,
)
_MAX_QUALIFIES = 32


@dataclass(frozen=True)
class Translation:
    sql: str
    commands: dict[str, str]
    """Statements whose results `sql` reads as tables, by the name it uses for each."""


def translate(sql: str, directory: Directory | None = None) -> Translation:
    """Without a directory, what needs one is left for Spark to refuse."""
    tokens = tokenize(sql)
    edits = [edit for rule in _NAME_RULES for edit in rule(tokens)]
    commands = {}
    if directory is not None:
        edits += metadata.show_create_table(tokens, directory)
        for view, edit in metadata.information_schema(tokens):
            if view not in commands:
                commands[view] = metadata.view_query(view, directory)
            edits.append(edit)
    for _ in range(_MAX_QUALIFIES):
        if edits:
            sql = apply(sql, edits)
            tokens = tokenize(sql)
        if not (edits := list(first_qualify(sql, tokens))):
            break
    described = {f"described_{number}": span for number, span in enumerate(_described(tokens))}
    commands |= {name: sql[start:end] for name, (start, end) in described.items()}
    return Translation(apply(sql, ((*span, f"SELECT * FROM {name}") for name, span in described.items())), commands)


def _described(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """Where `DESCRIBE HISTORY t` or `DESCRIBE DETAIL t` stands as a subquery."""
    end = 0
    for index, token in enumerate(tokens):
        if token.text != "(" or index < end:
            continue
        forms = ((verb, what) for verb in ("DESCRIBE", "DESC") for what in ("HISTORY", "DETAIL"))
        if any(words_at(tokens, index + 1, *form) for form in forms) and (end := closing(tokens, index) or 0):
            yield tokens[index + 1].start, tokens[end - 1].end
