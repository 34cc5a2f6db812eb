"""One engine for the rehearsal, the warm start and the training loop, since workers take minutes to start."""

from pathlib import Path

from delta_world.core.engine import Engine
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import OptimizerSettings
from delta_world.engines import open_engine


class SharedEngine:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engine: Engine | None = None

    def open(self, model: str | Path, optimizer: OptimizerSettings | None = None) -> Engine:
        """The engine, on `model` and with a new optimizer. For another architecture or tokenizer, `close` first."""
        optimizer = optimizer or self._settings.optimizer
        if self._engine is None:
            self._engine = open_engine(model, self._settings.model_copy(update={"optimizer": optimizer}))
        else:
            self._engine.trainer.reset(model, optimizer)
        return self._engine

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.close()
