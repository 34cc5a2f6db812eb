"""The settings of a command that is given a model, whose limits on turns and tokens follow that model."""

import argparse
from collections.abc import Sequence
from functools import partial

from delta_world.cli.options import flags_from
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.settings import DEFAULT_PRESET, Settings, load_settings
from delta_world.engines import require_train_extra

_PRETRAINED = "pretrained"
_TO_THINK = {"max_new_tokens": 4096, "context_tokens": 32768}


def model_settings_from(arguments: argparse.Namespace, target: str | None, flags: Sequence[str]) -> Settings:
    """A run's own settings stand in for a preset. A pretrained model gets limits that suit it, unless they are set."""
    from delta_world.evaluation.stored import locate
    from delta_world.evaluation.target import portable_settings

    overrides = [*arguments.overrides, *flags_from(arguments, {"workspace": "workspace.url"}), *flags]
    load = partial(load_settings, config=arguments.config, overrides=overrides)
    preset = arguments.preset or DEFAULT_PRESET
    if target is None:
        return load(preset)
    path = expand_home(target)
    if (run := locate(path)[0]).settings.exists():
        return load(preset, base=None if arguments.preset else portable_settings(run))
    settings = load(preset)
    if target.startswith("hf:") or (path / "config.json").is_file():
        source = target.removeprefix("hf:") if target.startswith("hf:") else str(path)
        if limits := _pretrained_limits(source, preset, settings.agent.thinking):
            return load(arguments.preset or _PRETRAINED, base={"agent": limits})
    return settings


def _pretrained_limits(source: str, preset: str, thinking: bool) -> Record | None:
    """On turns and tokens. `None` for the tiny model, which the default limits suit."""
    require_train_extra()
    from delta_world.core.environment import TOOLS
    from delta_world.engines.model_outline import read_outline
    from delta_world.rollout.template import Template
    from delta_world.training.tiny import is_tiny

    tokenizer, window = read_outline(source)
    if is_tiny(tokenizer):
        return None
    recipe = load_settings(preset)
    suited = load_settings(_PRETRAINED) if recipe.model.name == "tiny" else recipe
    limits = suited.agent.model_dump(include={"max_turns", *_TO_THINK})
    if Template(tokenizer, TOOLS, thinking).thinks:
        limits |= {name: max(limits[name], least) for name, least in _TO_THINK.items()}
    limits["context_tokens"] = min(limits["context_tokens"], window or limits["context_tokens"])
    return limits
