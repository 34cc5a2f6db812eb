"""Which model the checks are about: S0 if there is one yet, and otherwise what it will be made from."""

from pathlib import Path

from delta_world.core.files import expand_home
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.training.checks import find_start_model

_TINY_PARAMETERS = 1_500_000
"""More than any tiny model has. The exact number depends on a vocabulary that the warm start has still to build."""


def find_model(settings: Settings, out: Path) -> str | Path | None:
    """`None` for a tiny model that does not exist yet."""
    if RunFolder(out).start.exists():
        return RunFolder(out).start
    if settings.train.start:
        return find_start_model(settings.train.start)
    return None if settings.model.name == "tiny" else settings.model.name


def count_parameters(model: str | Path | None) -> int | None:
    """From the model's configuration, with no weight read. `None` if that cannot be done: the engine will say why."""
    if model is None:
        return _TINY_PARAMETERS
    import torch
    import transformers

    from delta_world.engines.local.loading import silence_transformers

    silence_transformers()
    try:
        config = transformers.AutoConfig.from_pretrained(expand_home(model), trust_remote_code=False)
        with torch.device("meta"):
            return int(transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False).num_parameters())
    except Exception:  # Each file format and each library below has error types of its own.
        return None
