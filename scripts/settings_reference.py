"""Write the table in docs/settings.md from the settings' own docstrings and the presets."""

import json
from pathlib import Path
from typing import Any

from delta_world.core.settings import PRESETS, Settings, load_settings
from delta_world.core.settings.schema import KEYS

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
MARK = "<!-- Everything below is written by scripts/settings_reference.py. -->\n"


def _shown(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def table() -> str:
    defaults = Settings().model_dump(mode="json")
    presets = [load_settings(preset).model_dump(mode="json") for preset in PRESETS]
    header = ["Setting", "Default", *(f"`{preset}`" for preset in PRESETS), "May change", "Meaning"]
    rows = [header, ["---"] * len(header)]
    for key in KEYS:
        default = key.value_in(defaults)
        values = ["" if key.value_in(preset) == default else _shown(key.value_in(preset)) for preset in presets]
        meaning = " ".join((key.field.description or "").split()).replace("|", r"\|")
        rows.append([f"`{key.name}`", _shown(default), *values, "yes" if key.may_change else "", meaning])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def current_page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n" + table()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
