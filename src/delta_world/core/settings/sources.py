"""Where settings come from: a preset, then a file, then overrides."""

import difflib
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from delta_world.core.errors import Refusal
from delta_world.core.files import expand_home
from delta_world.core.formats import unstamped
from delta_world.core.settings.schema import KEYS, Settings

_PRESET_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _PRESET_FOLDER.glob("*.yaml")))
DEFAULT_PRESET = "cpu"


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, for the setting's own type to read.

    YAML 1.1 would take `1e-6` for a string, `no` for false and `010` for 8.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def load_settings(
    preset: str = DEFAULT_PRESET,
    config: Path | str | None = None,
    overrides: Iterable[str] = (),
    *,
    base: dict[str, Any] | None = None,
) -> Settings:
    """Resolve a preset, a `base` tree, a YAML or JSON file and `KEY=VALUE` overrides. The later wins."""
    if preset not in PRESETS:
        raise Refusal(f"There is no preset named {preset!r}. The presets are: {', '.join(PRESETS)}.")
    layers = [_read_file(_PRESET_FOLDER / f"{preset}.yaml"), base or {}]
    if config is not None:
        layers.append(_read_file(expand_home(config)))
    layers.extend(_read_override(override) for override in overrides)
    try:
        return Settings.model_validate(reduce(_merge, layers, dict[str, Any]()))
    except ValidationError as error:
        raise Refusal(" ".join(_explain(detail) for detail in error.errors())) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if path.suffix == ".json":
        content = content.replace(b"\t", b" ")  # JSON may be indented with tabs, and YAML may not.
    tree = _parse(content, f"The settings file {path}")
    if tree is None:
        return {}
    if not isinstance(tree, dict):
        raise Refusal(f"The settings file {path} must hold `key: value` pairs.")
    return unstamped(tree, path) if "format" in tree else tree


def _read_override(override: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise Refusal(f"A setting is given as KEY=VALUE, such as train.steps=20, not {override!r}.")
    is_yaml = text in ("", "~", "null") or text[0] in "[{'\""
    return {key: _parse(text, f"The value of {key}") if is_yaml else text}


def _parse(content: str | bytes, source: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise Refusal(f"{source} is not valid YAML: {error.problem}{line}.") from None
    except yaml.YAMLError:
        raise Refusal(f"{source} is not UTF-8 text.") from None


def _merge(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Lay one tree over another. A dotted key reaches into a section, and an empty section changes nothing."""
    merged = dict(base)
    for dotted, given in layer.items():
        key, dot, rest = str(dotted).partition(".")
        value = {rest: given} if dot else given
        if value is None and any(known.name.startswith(f"{key}.") for known in KEYS):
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
