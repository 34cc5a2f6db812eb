"""Find the device, the model and the tokenizer that the user named, or say why not."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home


def silence_transformers() -> None:
    """Turn off the libraries' progress bars and advice, which make a log unreadable."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", name)
    if not match:
        raise UserError(f"engine.device is {name!r}. It must be auto, cpu, cuda or cuda:N.")
    if name != "cpu":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if int(match[1] or 0) >= count:
            raise UserError(f"engine.device is {name!r}, but PyTorch sees {count} GPU(s) on this machine.")
    return torch.device(name)


def load_pretrained(source: str | Path, device: torch.device) -> tuple[Any, Any]:
    """A model in float32 with dropout off, and its tokenizer. No code that comes with a model is run."""
    silence_transformers()
    name = locate(source)
    with refusing(name):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # They are code from the Hub, and would be chosen for inference alone.
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        model, found = loaded
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model.to(device).eval()
    # transformers makes up whatever a folder lacks: random weights, or a tokenizer with no words.
    if unfit := sorted({*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}):
        raise UserError(f"Cannot load the model {name}: {len(unfit)} weight(s) are missing or misshapen ({unfit[0]}).")
    require_words(name, tokenizer)
    return model, tokenizer


def require_words(name: str, tokenizer: Any) -> None:
    if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
        raise UserError(f"Cannot load the model {name}: it has no tokenizer files.")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def locate(source: str | Path) -> str:
    folder = expand_home(source)
    could_be_a_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source)
    if could_be_a_name and not folder.exists():
        return str(source)
    if not folder.is_dir():
        raise UserError(f"Cannot load the model {source}: there is no such folder.")
    if not (folder / "config.json").is_file():
        raise UserError(f"Cannot load the model {source}: the folder has no config.json.")
    return str(folder)


@contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file format and each library below has error types of its own.
        origin = "" if Path(name).is_dir() else " (no such folder, so taken as a Hugging Face name)"
        raise UserError(f"Cannot load the model {name}{origin}: {first_line(error)}") from error
