"""How a command is declared, the options that commands share, and the settings that they stand for."""

import argparse
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.resume import kept_task_choice
from delta_world.core.settings import DEFAULT_PRESET, PRESETS, Settings, load_settings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.environment import CATALOG, is_study

Option = Callable[[argparse.ArgumentParser], object]
Run = Callable[[argparse.Namespace, Progress], int | None]

COMMANDS: dict[str, tuple[Run, tuple[Option, ...]]] = {}


class _Once(argparse.Action):
    """argparse would silently drop all but the last."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, *_: Any) -> None:
        if getattr(given, self.dest) not in (None, value):
            raise argparse.ArgumentError(self, "it is given twice, and takes one file")
        setattr(given, self.dest, value)


def option(*names: str, **details: Any) -> Option:
    """Takes what `add_argument` does."""
    return lambda parser: parser.add_argument(*names, **details)


def command(*options: Option) -> Callable[[Run], Run]:
    """Make `NAME_command` a subcommand. Its docstring is its help, and it gives the exit status or `None` for 0."""

    def register(run: Run) -> Run:
        COMMANDS[run.__name__.removesuffix("_command")] = run, options
        return run

    return register


def out_option(metavar: str, meaning: str, **details: Any) -> Option:
    return option("--out", type=expand_home, metavar=metavar, help=meaning, **details)


def paths_option(name: str, metavar: str, meaning: str) -> Option:
    return option(name, nargs="+", type=expand_home, metavar=metavar, help=meaning)


def set_option(meaning: str) -> Option:
    return option("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help=meaning)


def json_option(meaning: str) -> Option:
    return option("--json", action="store_true", help=meaning)


def taskset_option(default: str) -> Option:
    meaning = f"{', '.join(CATALOG.TASKSETS)}, or a folder of your own tasks; may be repeated (default: {default})"
    return option("--taskset", action="append", dest="tasksets", metavar="NAME_OR_FOLDER", help=meaning)


def family_option(default: str) -> Option:
    names = ", ".join(CATALOG.family_label(name) if is_study(name) else name for name in CATALOG.FAMILIES)
    return option("--family", action="append", help=f"of any task set: {names}; may be repeated (default: {default})")


TASKSET = taskset_option("the preset's")
FAMILY = family_option("all of the task sets'")
JSON = json_option("print one JSON object a line")
PRESET = option("--preset", default=DEFAULT_PRESET, help=f"{', '.join(PRESETS)} (default: {DEFAULT_PRESET})")
START = option("--start", metavar="DIR", help="the model to start RL from: its folder, or another run's")
SPLIT = option("--split", default="dev", help=f"{', '.join(CATALOG.SPLITS)} (default: dev)")
WORKSPACE = option("--workspace", metavar="URL", help="a running service (default: start one)")
SETTINGS = (
    option("--config", type=Path, action=_Once, metavar="FILE", help="a YAML or JSON file of settings"),
    set_option("one setting, such as workspace.heap_mb=4096; may be repeated, and wins over --config"),
)
RUN_SETTINGS = (
    option("--workspace", metavar="URL", help="a running service (default: the run's, or start one)"),
    option("--preset", help=f"{', '.join(PRESETS)} (default: what suits the model)"),
    *SETTINGS,
)
"""For a command that may be given a run, whose settings are then the defaults."""


def flags_from(arguments: argparse.Namespace, keys: Mapping[str, str]) -> list[str]:
    """The options that were given, as `KEY=VALUE`. `keys` has the setting that each option stands for."""
    given = {key: getattr(arguments, option) for option, key in keys.items()}
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items() if value is not None]


def taskset_flags(arguments: argparse.Namespace) -> list[str]:
    return flags_from(arguments, {"tasksets": "tasksets"}) if hasattr(arguments, "tasksets") else []


def settings_from(
    arguments: argparse.Namespace, flags: Iterable[str] = (), resumes: Path | None = None, base: Record | None = None
) -> Settings:
    """Resolve a command's settings. `flags` are its own options as `KEY=VALUE`, and win over everything else.

    The folder that it `resumes` keeps its task sets, unless others are asked for. `base` wins over the preset alone.
    """
    preset, overrides = getattr(arguments, "preset", DEFAULT_PRESET), [*arguments.overrides, *taskset_flags(arguments)]
    kept = kept_task_choice(resumes) if resumes else {}
    settings = load_settings(preset, arguments.config, [*overrides, *flags], base=(base or {}) | kept)
    CATALOG.families_of(settings.tasksets)  # Loads the user's own.
    return settings


def workspace_from(arguments: argparse.Namespace) -> WorkspaceSettings:
    return settings_from(arguments, [f"workspace.url={arguments.workspace}"] if arguments.workspace else []).workspace
