"""Train an LLM agent to operate Delta Lake tables, with GRPO and ECHO.

The names here are the public Python API. Each is imported on first use, so that importing the package stays fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from delta_world.core.errors import UserError as UserError
    from delta_world.core.progress import Progress as Progress
    from delta_world.core.settings import load_settings as load_settings
    from delta_world.environment import open_environment as open_environment
    from delta_world.evaluation.evaluate import evaluate as evaluate
    from delta_world.evaluation.stored import read_evaluation as read_evaluation
else:
    _MODULES = {
        "Progress": "core.progress",
        "UserError": "core.errors",
        "evaluate": "evaluation.evaluate",
        "load_settings": "core.settings",
        "open_environment": "environment",
        "read_evaluation": "evaluation.stored",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
