"""The settings of a command that is given a model, whose limits on turns and tokens follow that model."""

import argparse
from collections.abc import Sequence

from delta_world.cli.options import flags_from, run_settings_from
from delta_world.core.files import expand_home
from delta_world.core.settings import Settings, load_settings

_PRETRAINED = "pretrained"
_TO_THINK = {"max_new_tokens": 4096, "context_tokens": 32768}


def model_settings_from(arguments: argparse.Namespace, target: str | None, flags: Sequence[str]) -> Settings:
    """As `run_settings_from`. A pretrained model outside a run gets limits that suit it, unless they are set."""
    settings = run_settings_from(arguments, target, flags)
    if target is None or (source := _model_outside_a_run(target)) is None:
        return settings

    from delta_world.engines import require_train_extra

    require_train_extra()
    from delta_world.core.tools import TOOLS
    from delta_world.engines.model_outline import read_outline
    from delta_world.rollout.template import Template
    from delta_world.training.tiny.vocabulary import is_tiny

    tokenizer, window = read_outline(source)
    if is_tiny(tokenizer):
        return settings
    preset = arguments.preset or _PRETRAINED
    recipe = load_settings(preset)
    suited = load_settings(_PRETRAINED) if recipe.model.name == "tiny" else recipe
    limits = suited.agent.model_dump(include={"max_turns", *_TO_THINK})
    if Template(tokenizer, TOOLS, settings.agent.thinking).thinks:
        limits |= {name: max(limits[name], least) for name, least in _TO_THINK.items()}
    limits["context_tokens"] = min(limits["context_tokens"], window or limits["context_tokens"])
    overrides = [*arguments.overrides, *flags_from(arguments, {"workspace": "workspace.url"}), *flags]
    return load_settings(preset, arguments.config, overrides, base={"agent": limits})


def _model_outside_a_run(target: str) -> str | None:
    """Its name on the Hugging Face Hub, or its folder."""
    from delta_world.evaluation.stored import locate

    if target.startswith("hf:"):
        return target.removeprefix("hf:")
    path = expand_home(target)
    return str(path) if (path / "config.json").is_file() and not locate(path)[0].settings.exists() else None
