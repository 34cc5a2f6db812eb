"""A user's own task sets: a folder of YAML and Python files, or a package that names itself by an entry point."""

import hashlib
import importlib.util
import re
import sys
import traceback
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from delta_world.core.discovery import public_modules
from delta_world.core.errors import UserError
from delta_world.tasks.own.yaml_family import yaml_family
from delta_world.tasks.task import Family

ENTRY_POINTS = "delta_world.tasksets"


def installed_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def load_taskset(name: str) -> dict[str, Family] | None:
    """Its families, by where each is from. `None` if the name is neither a folder nor an installed task set."""
    if (folder := Path(name)).is_dir():
        paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(("_", ".")) and path.is_file()]
        found = {str(path): family for path in paths if (family := _family_in(path))}
    elif name in installed_names():
        module = entry_points(group=ENTRY_POINTS)[name].load()
        modules = public_modules(module.__name__) if hasattr(module, "__path__") else ()
        found = {own.__name__: family for own in (module, *modules) if (family := _exported(own))}
    else:
        return None
    if not found:
        raise UserError(f"The task set {name} has no .yaml file, and no .py file with a FAMILY.")
    for place, family in found.items():
        if not re.fullmatch(r"\w[\w-]{0,63}", family.letter, re.ASCII):
            raise UserError(f"{place}: a family's name is up to 64 letters, digits, _ and -, not {family.letter!r}.")
    return found


def _family_in(path: Path) -> Family | None:
    if path.suffix.lower() in (".yaml", ".yml"):
        return yaml_family(path, path.stem)
    if path.suffix != ".py":
        return None
    name = f"delta_world_taskset_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        # Not by `import`, which would write a __pycache__ into the user's folder.
        exec(compile(importlib.util.decode_source(path.read_bytes()), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else 1
        raise UserError(f"{path}, line {line}: {type(error).__name__}: {error}") from None
    return _exported(module)


def _exported(module: ModuleType) -> Family | None:
    """Its digest covers its own file, and the private files beside it that it may share with others."""
    if not isinstance(family := getattr(module, "FAMILY", None), Family):
        return None
    path = Path(module.__file__ or "")
    source = b"".join(own.read_bytes() for own in (path, *sorted(path.parent.glob("_*.py"))))
    return replace(family, digest=hashlib.sha256(source + family.digest.encode()).hexdigest()[:16])
