"""Find the members of a package that holds one of something a file."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType


@cache
def public_modules(package: str) -> tuple[ModuleType, ...]:
    """A package's modules in order of name, without those that start with an underscore."""
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    return tuple(importlib.import_module(f"{package}.{name}") for name in names if not name.startswith("_"))
