"""Train an LLM agent to operate Delta Lake tables, with GRPO and ECHO.

The names here are the public Python API. Each is imported on first use, so that importing the package stays fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from delta_world.api import AsyncClient as AsyncClient
    from delta_world.api import AsyncEpisode as AsyncEpisode
    from delta_world.api import Client as Client
    from delta_world.api import Episode as Episode
    from delta_world.api import connect as connect
    from delta_world.api import connect_async as connect_async
    from delta_world.core.environment import ToolResult as ToolResult
    from delta_world.core.environment import Verdict as Verdict
    from delta_world.core.errors import InfrastructureError as InfrastructureError
    from delta_world.core.errors import UserError as UserError
    from delta_world.core.progress import Progress as Progress
    from delta_world.core.settings import load_settings as load_settings
    from delta_world.environment import open_environment as open_environment
    from delta_world.evaluation.evaluate import evaluate as evaluate
    from delta_world.evaluation.stored import read_evaluation as read_evaluation
    from delta_world.service.protocol import TaskInfo as TaskInfo
else:
    _MODULES = {
        "AsyncClient": "api",
        "AsyncEpisode": "api",
        "Client": "api",
        "Episode": "api",
        "InfrastructureError": "core.errors",
        "Progress": "core.progress",
        "TaskInfo": "service.protocol",
        "ToolResult": "core.environment",
        "UserError": "core.errors",
        "Verdict": "core.environment",
        "connect": "api",
        "connect_async": "api",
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
