"""One SQL statement as the agent wrote it, and what its text alone tells."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from delta_world.core.sql_lexer import Token, split_sql, tokenize, words_at
from delta_world.workspace.dialect.views import needs_views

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
_KEYWORDS = """AND AS ASC BETWEEN BY DESC DISTINCT FROM FULL GROUP HAVING IN IS JOIN LIMIT NOT NULL OF ON OR ORDER
SELECT TABLE TO USING VERSION WHERE"""
KEYWORDS = frozenset(_KEYWORDS.split())
"""Words whose case `normal_form` may drop. Any of them can also be a name, whose case a result's header would show."""

_FREE_SPACING = ("SELECT", "WITH", "SHOW", *_DESCRIBE, "INSERT", "UPDATE", "DELETE", "MERGE", "RESTORE")
"""Other statements can keep their own text, as views, constraints, variables and settings do."""
_TWO_WORD_VERBS = (("DESCRIBE", "HISTORY"), ("DESCRIBE", "DETAIL"), ("INSERT", "INTO"), ("DELETE", "FROM"))
# Our lexer, Spark's and Delta's disagree on nested comments, on escapes, and on which rarer characters are spaces.
_LEXED_VARIOUSLY = re.compile(r"[^ -~\t\r\n]|/\*|\\")
_PLAIN_SYMBOLS = frozenset("(),.*+-/%=<>!@")
_BEFORE_PLAIN_PARENTHESES = KEYWORDS | _PLAIN_SYMBOLS | {"AVG", "COUNT", "MAX", "MIN", "SUM"}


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
        """Whether its first word alone shows that it changes nothing. After a comment, Spark may find another first."""
        return self.tokens[0].start == 0 and self.tokens[0].upper in ("SELECT", "SHOW", *_DESCRIBE)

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
        """The text without what cannot change a successful result's rows: spacing, comments, the case of keywords."""
        tokens = self.tokens
        if tokens[0].upper not in _FREE_SPACING or _LEXED_VARIOUSLY.search(self.text):
            return self.text
        verb_length = 2 if any(words_at(tokens, 0, *verb) for verb in _TWO_WORD_VERBS) else 1
        plain = tokens[0].upper in ("SELECT", "RESTORE") and _keeps_names_out_of_values(tokens)
        parts, end = [], 0
        for index, token in enumerate(tokens):
            before = tokens[index - 1] if index else token
            touches_comma = any(t.text in ("(", ")", ",") for t in (before, token))
            parts.append(" " if token.start > end and not touches_comma else "")
            is_name = before.text == "." or (before.upper == "AS" and token.upper != "OF")
            folds = index < verb_length or (plain and token.upper in KEYWORDS and not is_name)
            parts.append(token.upper if folds else token.text)
            end = token.end
        return "".join(parts).strip()


def _keeps_names_out_of_values(tokens: list[Token]) -> bool:
    """Whether a query has only constructs that cannot make data of a name, as `to_json(struct(1 Desc))` does."""
    openers: list[str] = []
    for before, token in pairwise(tokens):
        if token.kind == "symbol" and token.text not in _PLAIN_SYMBOLS:
            return False
        if token.text == "(":
            if before.upper not in _BEFORE_PLAIN_PARENTHESES:
                return False
            openers.append(before.upper)
        elif token.text == ")" and openers:
            openers.pop()
        elif token.text == "," and openers and openers[-1] != "IN":
            return False  # `(a, b)` is a struct.
    return True


def split_statements(sql: str) -> list[Statement]:
    return [Statement(text) for text in split_sql(sql)]
