"""Write the tables in docs/settings.md from the settings' own docstrings and the presets."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from delta_world.core.settings import PRESETS, Settings, load_settings
from delta_world.core.settings.schema import KEYS, Key

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
MARK = "<!-- Everything below is written by scripts/settings_reference.py. -->\n"
HEADER = "| Setting | Default | Presets | May change | Meaning |\n|---|---|---|---|---|\n"


def _shown(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _row(key: Key, defaults: dict[str, Any], presets: dict[str, dict[str, Any]]) -> str:
    default = key.value_in(defaults)
    changed = [f"{name}: {_shown(value)}" for name, tree in presets.items() if (value := key.value_in(tree)) != default]
    meaning = " ".join((key.field.description or "").split()).replace("|", r"\|")
    cells = [f"`{key.name}`", _shown(default), ", ".join(changed), "yes" if key.may_change else "", meaning]
    return f"| {' | '.join(cells)} |\n"


def tables() -> str:
    """A table for each section of the settings."""
    defaults = Settings().model_dump(mode="json")
    presets = {preset: load_settings(preset).model_dump(mode="json") for preset in PRESETS}
    text = ""
    for section, keys in groupby(KEYS, lambda key: key.name.rpartition(".")[0]):
        heading = f"\n### `{section}`\n" if section else ""
        text += f"{heading}\n{HEADER}" + "".join(_row(key, defaults, presets) for key in keys)
    return text


def current_page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
