"""Write the dashboards and the alert rules: `python -m grafana.generator [FOLDER]`, from the repository's root."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import alerts, arms, pool, run

_UNWANTED = {"auto", "auto_count", "auto_min", "footer"}
"""Defaults that the builders write, and that Grafana's schema does not have."""


def _as_json(board: Dashboard) -> str:
    def tidy(node: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in node.items() if key not in _UNWANTED}

    dashboard = json.loads(json.dumps(board.build(), cls=JSONEncoder), object_hook=tidy)
    for number, panel in enumerate(dashboard["panels"], 1):
        panel["id"] = number
    for link in dashboard["links"]:
        del link["placement"]  # The builder's default hides it in a menu.
    return json.dumps(dashboard, indent=1, sort_keys=True) + "\n"


folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
for name, module in {"run": run, "arms": arms, "pool": pool}.items():
    (folder / f"{name}.json").write_text(_as_json(module.dashboard()), encoding="utf-8")
rules = yaml.safe_dump({"groups": alerts.groups()}, sort_keys=False, width=110)
(folder / "alerts.yaml").write_text(f"# Made by `python -m grafana.generator`.\n{rules}", encoding="utf-8")
