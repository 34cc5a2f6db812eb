"""What can be known of a model without loading its weights."""

from pathlib import Path
from typing import Any

import transformers

from delta_world.engines.local.loading import refusing, require_words, silence_transformers


def read_outline(model: str | Path) -> tuple[Any, int | None]:
    """Its tokenizer, and the most tokens that it reads, if its configuration says."""
    silence_transformers()
    with refusing(str(model)):
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False).get_text_config()
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    require_words(str(model), tokenizer)
    return tokenizer, getattr(config, "max_position_embeddings", None)
