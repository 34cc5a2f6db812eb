"""The options of every command that has settings."""

import argparse
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from delta_world.core.settings import DEFAULT_PRESET, PRESETS, Settings, load_settings


class _Once(argparse.Action):
    """argparse would silently drop all but the last."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, *_: Any) -> None:
        if getattr(given, self.dest) not in (None, value):
            raise argparse.ArgumentError(self, "it is given twice, and takes one file")
        setattr(given, self.dest, value)


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, action=_Once, metavar="FILE", help="a YAML or JSON file of settings")
    add_set_option(parser, "one setting, such as workspace.heap_mb=4096; may be repeated, and wins over --config")


def add_set_option(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help=meaning)


def add_preset_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", default=DEFAULT_PRESET, help=f"{', '.join(PRESETS)} (default: {DEFAULT_PRESET})")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """For a command that may be given a run, whose settings are then the defaults."""
    parser.add_argument("--workspace", metavar="URL", help="a running service (default: the run's, or start one)")
    parser.add_argument("--preset", help=f"{', '.join(PRESETS)} (default: a run's own settings, or {DEFAULT_PRESET})")
    add_settings_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_preset_option(parser)
    parser.add_argument("--start", metavar="DIR", help="S0: a model folder, or another run's folder")


def start_flag(arguments: argparse.Namespace) -> list[str]:
    return flags_from(arguments, {"start": "train.start"})


def flags_from(arguments: argparse.Namespace, keys: Mapping[str, str]) -> list[str]:
    """The options that were given, as `KEY=VALUE`. `keys` has the setting that each option stands for."""
    given = {key: getattr(arguments, option) for option, key in keys.items()}
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items() if value is not None]


def settings_from(arguments: argparse.Namespace, flags: Iterable[str] = ()) -> Settings:
    """Resolve a command's settings. `flags` are its own options as `KEY=VALUE`, and win over everything else."""
    preset = getattr(arguments, "preset", DEFAULT_PRESET)
    return load_settings(preset, arguments.config, [*arguments.overrides, *flags])
