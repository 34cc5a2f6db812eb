"""One SQL statement as the agent wrote it, and what its text alone tells."""

import re
from dataclasses import dataclass
from functools import cached_property

from delta_world.workspace.dialect.views import needs_views
from delta_world.workspace.lexer import Token, tokenize, words_at

# Searched for in strings too, and in names: a false alarm only costs a run on Spark.
_TIME_OR_CHANCE = re.compile(
    r"""\b(
        rand | randn | random | randstr | uniform | uuid | shuffle | tablesample | (try_)?aes_encrypt
      | now | today | yesterday | tomorrow | curdate | current_date | current_time | \w*timestamp\w* | vacuum
      | input_file_\w+ | _metadata | \w*timems | operationmetrics | createdat | lastmodified
      | execute | identifier
    )\b | @\d{17}""",
    re.IGNORECASE | re.VERBOSE,
)

_DESCRIBE = ("DESCRIBE", "DESC")
_FINAL_KEYWORDS = ("ASC", "DESC", "FULL", "NULL", "TABLES", "DELETE")
_KEYWORDS = """AND AS ASC BETWEEN BY DELETE DESC DESCRIBE DETAIL DISTINCT FROM FULL GROUP HAVING HISTORY IN INSERT INTO
IS JOIN LIMIT MATCHED MERGE NOT NULL OF ON OPTIMIZE OR ORDER OVER PARTITION RESTORE SELECT SET SHOW TABLE TABLES THEN TO
UPDATE USING VALUES VERSION WHEN WHERE WITH"""
KEYWORDS = frozenset(_KEYWORDS.split())
"""Words whose case `normal_form` drops. Any of them can also be a name, whose case a result would show."""


@dataclass(frozen=True)
class Statement:
    text: str

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenize(self.text)

    @property
    def volatile(self) -> bool:
        """Whether its result may depend on time or chance, or it builds SQL that might."""
        describes = any(words_at(self.tokens, i, "(", verb) for i in range(len(self.tokens)) for verb in _DESCRIBE)
        return (describes and "*" in self.text) or _TIME_OR_CHANCE.search(self.text) is not None

    @property
    def surely_reads(self) -> bool:
        """Whether its first word alone shows that it changes nothing."""
        return self.tokens[0].upper in ("SELECT", "SHOW", *_DESCRIBE)

    @cached_property
    def shares_session(self) -> bool:
        """Whether it may run beside others in one session: it changes nothing there, not even while it runs."""
        return self.surely_reads and not needs_views(self.tokens)

    @property
    def sorts(self) -> bool:
        """Whether it asks for its result in an order."""
        outermost = next((token.depth for token in self.tokens if token.upper != "("), 0)
        return any(
            token.depth <= outermost and token.upper in ("ORDER", "SORT") and words_at(self.tokens, index + 1, "BY")
            for index, token in enumerate(self.tokens)
        )

    @cached_property
    def normal_form(self) -> str:
        """The text without what cannot change a successful result: spacing, comments and the case of keywords."""
        if self.tokens[0].upper in ("CREATE", "ALTER", "REPLACE", "SET", "BEGIN"):
            return self.text  # Views, constraints and settings keep the text itself.
        if re.search(r"[^ -~\t\r\n]", self.text):
            return self.text  # Python and Spark disagree on which rarer characters are spaces or letters.
        parts, end = [], 0
        for index, token in enumerate(self.tokens):
            before = self.tokens[index - 1] if index else token
            touches_comma = any(t.text in ("(", ")", ",") for t in (before, token))
            parts.append(" " if token.start > end and not touches_comma else "")
            is_last = index + 1 == len(self.tokens) or self.tokens[index + 1].upper in (",", ")", "FROM")
            is_name = (before.upper in ("AS", ".") and token.upper != "OF") or (
                is_last and token.upper not in _FINAL_KEYWORDS
            )
            parts.append(token.upper if token.upper in KEYWORDS and not is_name else token.text)
            end = token.end
        return "".join(parts).strip()


def split_statements(sql: str) -> list[Statement]:
    """The statements of one call. A `BEGIN ... END` script is one statement."""
    tokens = tokenize(sql)
    if words_at(tokens, 0, "BEGIN"):
        return [Statement(sql.strip())]
    cuts = [token.start for token in tokens if token.text == ";"]
    pieces = (sql[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(sql)], strict=True))
    statements = (Statement(piece.strip()) for piece in pieces)
    return [statement for statement in statements if statement.tokens]
