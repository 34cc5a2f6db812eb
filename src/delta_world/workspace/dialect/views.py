"""What a query reads as a table though Spark has no such table: `information_schema`, and a DESCRIBE as a subquery.

Spark Connect holds each as a temporary view while it analyses the statement, and then drops that name. So the name must
be none of the agent's, and nothing else may run in the session meanwhile.
"""

from collections.abc import Iterator

from delta_world.core.sql_lexer import Token, closing, words_at
from delta_world.workspace.dialect import metadata
from delta_world.workspace.dialect.edits import Edit
from delta_world.workspace.dialect.metadata import Directory

Views = dict[str, str]
"""The statement behind each view, by the view's name."""

_DESCRIBES = [(verb, what) for verb in ("DESCRIBE", "DESC") for what in ("HISTORY", "DETAIL")]


def needs_views(tokens: list[Token]) -> bool:
    return any(metadata.information_schema(tokens)) or any(_described(tokens))


def information_schema(tokens: list[Token], directory: Directory) -> tuple[Views, list[Edit]]:
    uses = list(metadata.information_schema(tokens))
    views, edits = {}, []
    for view in sorted({view for view, _, _ in uses}):
        mentions = [i for i, token in enumerate(tokens) if token.name == view and not words_at(tokens, i - 1, ".")]
        qualifiers = [index for index in mentions if words_at(tokens, index + 1, ".")]
        name, text = view, f"`{view}`"
        if mentions != qualifiers or directory.has_temporary_view(view):
            name = _free(f"information_schema_{view}", _names(tokens), directory)
            text = f"({name} AS {view})" if qualifiers else name
        views[name] = metadata.view_query(view, directory)
        edits += [(start, end, text) for used, start, end in uses if used == view]
    return views, edits


def described(sql: str, tokens: list[Token], directory: Directory | None) -> tuple[Views, list[Edit]]:
    views, edits, used = {}, [], _names(tokens)
    for number, (start, end) in enumerate(_described(tokens)):
        name = _free(f"described_{number}", used, directory)
        views[name] = sql[start:end]
        edits.append((start, end, f"SELECT * FROM {name}"))
    return views, edits


def _described(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """Where `DESCRIBE HISTORY t` or `DESCRIBE DETAIL t` stands as a subquery."""
    end = 0
    for index, token in enumerate(tokens):
        if token.text != "(" or index < end:
            continue
        if any(words_at(tokens, index + 1, *form) for form in _DESCRIBES) and (end := closing(tokens, index) or 0):
            yield tokens[index + 1].start, tokens[end - 1].end


def _names(tokens: list[Token]) -> set[str | None]:
    return {token.name for token in tokens}


def _free(name: str, used: set[str | None], directory: Directory | None) -> str:
    while name in used or (directory is not None and directory.has_temporary_view(name)):
        name += "_"
    return name
