"""Where settings come from: a preset, then a file, then overrides."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import unstamped
from delta_world.core.settings.schema import KEYS, Settings, with_task_choice
from delta_world.core.settings.yaml_text import MOST_BYTES, MOST_DEPTH, parse_yaml

_PRESET_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _PRESET_FOLDER.glob("*.yaml")))
DEFAULT_PRESET = "cpu"
_MOST_ERRORS = 5


def load_settings(
    preset: str = DEFAULT_PRESET,
    config: Path | str | None = None,
    overrides: Iterable[str] = (),
    *,
    base: dict[str, Any] | None = None,
) -> Settings:
    """Resolve a preset, a `base` tree, a YAML or JSON file and `KEY=VALUE` overrides. The later wins."""
    if preset not in PRESETS:
        raise UserError(f"There is no preset named {preset!r}. The presets are: {', '.join(PRESETS)}.")
    layers = [_read_file(_PRESET_FOLDER / f"{preset}.yaml"), base or {}]
    if config is not None:
        layers.append(_read_file(expand_home(config)))
    layers.extend(_read_override(override) for override in overrides)
    try:
        return Settings.model_validate(reduce(_merge, layers, dict[str, Any]()))
    except ValidationError as error:
        raise UserError(" ".join(_explain(detail) for detail in error.errors()[:_MOST_ERRORS])) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if path.suffix.lower() == ".json":
        content = content.replace(b"\t", b" ")  # JSON may be indented with tabs, and YAML may not.
    source = f"The settings file {path}"
    tree = parse_yaml(content, source)
    if tree is None:
        return {}
    if not isinstance(tree, dict):
        raise UserError(f"{source} must hold `key: value` pairs.")
    return _once_each(with_task_choice(unstamped(tree, path)) if "format" in tree else tree, source)


def _read_override(override: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise UserError(f"A setting is given as KEY=VALUE, such as train.steps=20, not {override!r}.")
    is_yaml, source = text in ("", "~", "null") or text[0] in "[{'\"", f"The value of {key}"
    return _once_each({key: parse_yaml(text, source) if is_yaml else text}, source)


def _once_each(tree: dict[str, Any], source: str) -> dict[str, Any]:
    """Refuse a key that is set in two spellings, such as `train: {steps: 40}` and `train.steps: 5`."""
    given = Counter(_leaves(tree))
    for key, times in given.items():
        if len(key) > MOST_DEPTH:
            raise UserError(f"{source} is nested more than {MOST_DEPTH} deep.")
        twice = key if times > 1 else next((key[:end] for end in range(len(key)) if key[:end] in given), None)
        if twice:
            raise UserError(f"{source} is ambiguous: `{'.'.join(twice)}` is given twice. Keep one.")
    return tree


def _leaves(tree: dict[str, Any], outer: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for dotted, value in tree.items():
        key = (*outer, *str(dotted).split("."))
        if isinstance(value, dict):
            yield from _leaves(value, key)
        elif value is not None or not _is_section(".".join(key)):
            yield key


def _is_section(key: str) -> bool:
    return any(known.name.startswith(f"{key}.") for known in KEYS)


def _merge(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Lay one tree over another. A dotted key reaches into a section, and an empty section changes nothing."""
    merged = dict(base)
    for dotted, given in layer.items():
        key, dot, rest = str(dotted).partition(".")
        value = {rest: given} if dot else given
        if value is None and _is_section(key):
            continue
        if isinstance(value, dict):
            value = _merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        merged[key] = value
    return merged


def _explain(detail: ErrorDetails) -> str:
    key, value = ".".join(str(part) for part in detail["loc"]), detail["input"]
    if detail["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key = f"{key}.{inner}"
        return f"There is no setting named {key!r}.{_suggestion(key)}"
    if detail["type"] == "model_type":
        example = next(known.name for known in KEYS if known.name.startswith(f"{key}."))
        return f"{key} is a group of settings, such as {example}, and cannot be {value!r}."
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should").split(", unable")[0]
    subject = "Bad settings" if isinstance(value, dict) and not key else f"Bad value for {key}, {value!r}"
    return f"{subject}: {problem.rstrip('.')}."


def _suggestion(key: str) -> str:
    names = [known.name for known in KEYS]
    elsewhere = [name for name in names if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = elsewhere or difflib.get_close_matches(key, names, n=1)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else " `delta-world train --dry-run` lists them all."
