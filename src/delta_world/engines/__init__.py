"""What samples, scores and updates a model. Importing this package imports nothing else, so `loss` needs only torch."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from delta_world.core.engine import Engine
    from delta_world.core.settings import Settings


def require_train_extra() -> None:
    """Refuse unless the packages that a model needs are installed."""
    from delta_world.core.errors import Refusal

    if missing := [name for name in ("torch", "transformers", "jinja2") if find_spec(name) is None]:
        raise Refusal(f'Running a model needs {", ".join(missing)}. Install the `train` extra: pip install ".[train]"')


def open_engine(model: str | Path, settings: Settings, *, supervised: bool = False) -> Engine:
    """Load a Hugging Face causal model, by name or folder, ready to sample and train at `agent.temperature`.

    A `supervised` engine is for the warm start: it works at temperature 1, and need not be able to sample.
    """
    require_train_extra()
    from delta_world.engines.local.engine import LocalEngine

    return LocalEngine(model, settings.engine, settings.optimizer)
