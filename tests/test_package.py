import ast
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src" / "delta_world"
SHARED = ["core", "cluster"]
ENVIRONMENT = ["workspace", "tasks", "service"]
TRAINER = [
    "rollout",
    "engines",
    "algorithms",
    "monitoring",
    "evaluation",
    "report",
    "training",
    "preflight",
    "workflows",
]
LAYERS = [*SHARED, *ENVIRONMENT, "api", "adapters", "environment", *TRAINER, "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_those_above_it():
    upward = [
        (path.name, name)
        for index, layer in enumerate(LAYERS)
        for path in (SOURCE / layer).rglob("*.py")
        for name in imports(path)
        if name.startswith("delta_world.") and name.split(".")[1] not in LAYERS[: index + 1]
    ]
    assert upward == []


def test_the_trainer_knows_the_environment_only_by_its_protocols():
    """`delta_world.environment` hands out values that are typed by them, so mypy holds the trainer to their members."""
    assert {path.name for path in SOURCE.iterdir() if (path / "__init__.py").exists()} <= set(LAYERS)
    found = {name for package in TRAINER for path in (SOURCE / package).rglob("*.py") for name in imports(path)}
    assert not [name for name in found if name.startswith(tuple(f"delta_world.{part}" for part in ENVIRONMENT))]
    assert not [name for name in found if name.split(".")[0] in ("pyspark", "delta")]
    assert {name.rpartition(".")[2] for name in found if name.startswith("delta_world.environment.")} == {
        "CATALOG",
        "check_environment",
        "families_of",
        "is_edited",
        "is_study",
        "of_operations",
        "open_environment",
        "share_environment",
        "task_digest",
    }


def test_the_service_and_the_command_load_without_torch():
    modules = "delta_world.service.serving, delta_world.service.client, delta_world.cli.main as main"
    code = f"import sys; sys.modules.update(torch=None, transformers=None); import {modules}; main.build_parser()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    files = {str(p.relative_to(SOURCE.parent)) for p in SOURCE.rglob("*") if p.is_file() and p.suffix != ".pyc"}
    assert files <= set(zipfile.ZipFile(wheel).namelist())
