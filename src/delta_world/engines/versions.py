"""The releases of transformers that compute NemotronH wrongly. The nemo engine trains and samples without it."""

from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home

_FIRST_RIGHT = "5.25"
_FAULTS = {
    "5.15": "its Mamba scan carries the wrong state from one chunk to the next",
    _FIRST_RIGHT: "it clamps Mamba's time step in the full pass and not in the cached one",
}
"""Each under the first release without it."""


def transformers_fault(model: str | Path | None) -> str | None:
    """Why the local engine cannot run a model, with the remedy. `None` stands for the tiny model, a NemotronH."""
    import transformers
    from packaging.version import Version

    installed = Version(transformers.__version__)
    fault = next((fault for mended, fault in _FAULTS.items() if installed < Version(mended)), None)
    if fault is None or (model is not None and _model_type(model) != "nemotron_h"):
        return None
    return (
        f"transformers {installed} computes NemotronH wrongly: {fault}."
        f' Run pip install "transformers>={_FIRST_RIGHT}", or use the nemo engine'
    )


def require_right_transformers(model: str | Path) -> None:
    if fault := transformers_fault(model):
        raise UserError(f"Cannot load the model {model}, since {fault}.")


def _model_type(model: str | Path) -> str | None:
    """From the file as it is, because an old release rejects the configuration that a new one wrote."""
    import transformers

    try:
        config, _ = transformers.PreTrainedConfig.get_config_dict(str(expand_home(model)))
    except (OSError, ValueError, TypeError):  # Loading the model will say why.
        return None
    return config.get("model_type")
