"""What samples, scores and updates a model. Importing this package imports nothing else, so `loss` needs only torch."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from delta_world.core.engine import Engine
    from delta_world.core.settings.engine import EngineSettings, OptimizerSettings


def require_train_extra() -> None:
    """Refuse unless the packages that a model needs are installed."""
    from delta_world.core.errors import Refusal

    if missing := [name for name in ("torch", "transformers", "jinja2") if find_spec(name) is None]:
        raise Refusal(f'Running a model needs {", ".join(missing)}. Install the `train` extra: pip install ".[train]"')


def open_engine(model: str | Path, engine: EngineSettings, optimizer: OptimizerSettings) -> Engine:
    """Load a Hugging Face causal model, by name or folder, ready to sample and train."""
    require_train_extra()
    from delta_world.engines.local.engine import LocalEngine

    return LocalEngine(model, engine, optimizer)
