"""The text of single tokens, from the tokenizer that a run saved."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from delta_world.core.run_folder import RunFolder
from delta_world.report.stored import Stored

_BROKEN = "\ufffd"
_LONGEST_CHARACTER = 4
"""In bytes, and so in tokens."""


class TokenText:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Decoded after another token, a token keeps the space that SentencePiece drops from the start of a text.
        self._anchor = tokenizer.encode("a", add_special_tokens=False).ids
        self._skip = len(tokenizer.decode(self._anchor, skip_special_tokens=False))
        self._decode = lru_cache(maxsize=1 << 16)(self._decode_anew)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """A text for each token. A character that takes several tokens goes to the last, and the others get none."""
        pieces: list[str] = []
        pending: tuple[int, ...] = ()
        for left, token in zip(range(len(tokens) - 1, -1, -1), tokens, strict=True):
            pending += (token,)
            text = self._decode(pending)
            if text.endswith(_BROKEN) and left and len(pending) < _LONGEST_CHARACTER:
                pieces.append("")
            else:
                pieces.append(text or _BROKEN)
                pending = ()
        return pieces

    def _decode_anew(self, tokens: tuple[int, ...]) -> str:
        return self._tokenizer.decode([*self._anchor, *tokens], skip_special_tokens=False)[self._skip :]


def find_token_text(folder: RunFolder) -> TokenText | None:
    """`None` if the run has no tokenizer that can be read, or the `tokenizers` package is not installed."""
    models = [folder.start, folder.model, *(folder.checkpoint_model(step) for step, _ in folder.by_step("checkpoints"))]
    file = next(filter(None, (Stored.at(model / "tokenizer.json") for model in models)), None)
    return _load(file) if file else None


@lru_cache(maxsize=4)
def _load(file: Stored) -> TokenText | None:
    with suppress(Exception):  # The package has no error class of its own.
        from tokenizers import Tokenizer

        return TokenText(Tokenizer.from_file(str(file.path)))
    return None
