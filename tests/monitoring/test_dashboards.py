"""The dashboards as files. `test_scraped_runs.py` runs their queries."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from dashboards import FOLDER, NAMES, read_dashboard
from filelock import FileLock
from programs import require

from delta_world.monitoring.panels import PANELS
from delta_world.workspace.jars import user_cache

PACKAGES = ["@grafana/schema@13.2.3", "typescript@5.9.3"]


def test_the_files_are_what_the_generator_makes(tmp_path):
    subprocess.run([sys.executable, "-m", "grafana.generator", tmp_path], cwd=FOLDER.parent, check=True)
    made, kept = ({p.name: p.read_text() for p in folder.glob("*.*")} for folder in (tmp_path, FOLDER))
    assert [name for name in made | kept if made.get(name) != kept.get(name)] == [], "run python -m grafana.generator"


def test_the_run_has_the_eight_panels_in_order_each_under_its_advice():
    *panels, guide = read_dashboard("run")["panels"]
    assert guide["collapsed"] and [panel["gridPos"]["x"] for panel in guide["panels"]] == [0, 12]
    rows = [(row["title"], panels[index + 1]) for index, row in enumerate(panels) if row["type"] == "row"]
    assert [title for title, _ in rows] == [f"{number}. {panel.title}" for number, panel in enumerate(PANELS, 1)]
    assert len(rows) == 8
    for (_, note), panel in zip(rows, PANELS, strict=True):
        assert panel.healthy in note["options"]["content"] and panel.reading in note["options"]["content"]


@pytest.mark.parametrize("name", NAMES)
def test_panels_do_not_overlap_and_each_says_what_it_shows(name):
    panels = read_dashboard(name)["panels"]
    places = [panel["gridPos"] for panel in panels]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) == 23
    assert all(panel["description"] for panel in panels if "targets" in panel)


@pytest.fixture(scope="module")
def type_errors(tmp_path_factory):
    """A function from dashboards to what `tsc` says of them. Grafana's types are fetched once, into the cache."""
    cache = user_cache() / re.sub(r"[^\w.]+", "-", "-".join(PACKAGES)).strip("-")
    with FileLock(f"{cache}.lock"):
        if not (cache / "package-lock.json").exists():
            flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run([require("npm"), "install", *flags, "--prefix", cache, *PACKAGES], check=True)
    folder = tmp_path_factory.mktemp("schema")
    (folder / "node_modules").symlink_to(cache / "node_modules")
    shutil.copy(Path(__file__).with_name("dashboard_type.ts"), folder)

    def check(dashboards):
        for name, dashboard in dashboards.items():
            text = json.dumps(dashboard, indent=1)
            (folder / f"{name}.ts").write_text(
                f"import {{ Checked }} from './dashboard_type';\nconst d: Checked = {text};"
            )
        flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2022"]
        command = [require("node"), "node_modules/typescript/bin/tsc", *flags, *(f"{name}.ts" for name in dashboards)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert not done.stderr
        return [line for line in done.stdout.splitlines() if not line.startswith(" ")]

    return check


def test_the_dashboards_fit_grafanas_schema_and_spoilt_ones_do_not(type_errors):
    faults = {
        "enum": ('"mode": "dashed"', '"mode": "dotted"'),
        "option": ('"xField"', '"xFeild"'),
        "custom": ('"spanNulls": true', '"spanNulls": "yes"'),
        "layout": ('"gridPos"', '"gridPosition"'),
    }
    text = json.dumps(read_dashboard("run"))
    spoilt = {name: json.loads(text.replace(*change, 1)) for name, change in faults.items()}
    errors = type_errors({name: read_dashboard(name) for name in NAMES} | spoilt)
    assert [error for error in errors if error.partition(".")[0] not in faults] == []
    assert {error.partition(".")[0] for error in errors} == set(faults)
