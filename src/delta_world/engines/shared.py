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
        self._prepared: tuple[str, OptimizerSettings] | None = None

    def open(self, model: str | Path, optimizer: OptimizerSettings | None = None) -> Engine:
        """The engine, on `model` and with a new optimizer. For another architecture or tokenizer, `close` first."""
        optimizer = optimizer or self._settings.optimizer
        if self._engine is None:
            self._engine = open_engine(model, self._settings.model_copy(update={"optimizer": optimizer}))
        elif self._prepared != (str(model), optimizer):
            self._engine.trainer.reset(model, optimizer)
        self._prepared = None
        return self._engine

    def prepare(self, model: str | Path) -> None:
        """Load `model` ahead of the next `open`, which then need not. Nothing may train it in between."""
        self.open(model)
        self._prepared = str(model), self._settings.optimizer

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.close()
