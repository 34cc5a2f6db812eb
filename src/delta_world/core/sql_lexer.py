"""Cut SQL into tokens, so that rewriting never touches a string or a comment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""
      (?P<space>\s+|--(?:\\\n|[^\r\n])*)
    | (?P<string>[rR]'[^']*'|[rR]"[^"]*"|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    | (?P<quoted>`(?:[^`]|``)*`)
    | (?P<word>\w+)
    | (?P<symbol>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Token:
    kind: str
    """`word` (numbers too), `quoted` (in backticks), `string`, `hint` or `symbol`."""
    text: str
    start: int
    depth: int
    """How many parentheses are open around it. A parenthesis itself has the depth outside it."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def upper(self) -> str:
        """What to compare with a keyword or a symbol. A string or a quoted name keeps its quotes, so equals neither."""
        return self.text.upper()

    @property
    def name(self) -> str | None:
        """The identifier that this token could be, in lower case."""
        if self.kind == "quoted":
            return self.text[1:-1].replace("``", "`").lower()
        return self.text.lower() if self.kind == "word" else None


def tokenize(sql: str) -> list[Token]:
    """Every token but spaces and comments. It never fails: bad SQL is for Spark's parser to report."""
    tokens, depth = [], 0
    for kind, start, end in _spans(sql):
        text = sql[start:end]
        depth -= text == ")"
        if kind != "space":
            tokens.append(Token(kind, text, start, depth))
        depth += text == "("
    return tokens


def words_at(tokens: list[Token], index: int, *words: str) -> bool:
    """Whether these keywords or symbols stand in a row from `index` on."""
    return index >= 0 and tuple(token.upper for token in tokens[index : index + len(words)]) == words


def closing(tokens: list[Token], opening: int) -> int | None:
    """The index of the parenthesis that closes the one at `opening`."""
    return next((i for i in range(opening + 1, len(tokens)) if tokens[i].depth <= tokens[opening].depth), None)


def _spans(sql: str) -> Iterator[tuple[str, int, int]]:
    start = 0
    while start < len(sql):
        if sql.startswith("/*", start) and (end := _comment_end(sql, start)):
            kind = "hint" if sql.startswith("/*+", start) else "space"
        else:
            match = _TOKEN.match(sql, start)
            assert match is not None and match.lastgroup is not None
            kind, end = match.lastgroup, match.end()
            if sql.startswith("/*", start):
                end = len(sql)
        yield kind, start, end
        start = end


def _comment_end(sql: str, start: int) -> int | None:
    """Spark's comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return None


def split_sql(sql: str) -> list[str]:
    """The statements of one call. A `BEGIN ... END` script is one statement."""
    tokens = tokenize(sql)
    if words_at(tokens, 0, "BEGIN"):
        return [sql.strip()]
    cuts = [token.start for token in tokens if token.text == ";"]
    pieces = (sql[start + 1 : end].strip() for start, end in zip([-1, *cuts], [*cuts, len(sql)], strict=True))
    return [piece for piece in pieces if tokenize(piece)]
