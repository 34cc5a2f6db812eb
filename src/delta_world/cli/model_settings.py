"""The settings of a command that is given a model, whose limits on turns and tokens follow that model."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from delta_world.cli.options import flags_from, taskset_flags
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.resume import kept_task_choice
from delta_world.core.settings import DEFAULT_PRESET, Settings, load_settings
from delta_world.engines import require_train_extra

_PRETRAINED = "pretrained"
_TO_THINK = {"max_new_tokens": 4096, "context_tokens": 32768}


def model_settings_from(
    arguments: argparse.Namespace, target: str | None, flags: Sequence[str], resumes: Path | None = None
) -> Settings:
    """A run's own settings stand in for a preset. A pretrained model gets limits that suit it, unless they are set."""
    from delta_world.evaluation.stored import locate
    from delta_world.evaluation.target import portable_settings

    flags = [*flags_from(arguments, {"workspace": "workspace.url"}), *taskset_flags(arguments), *flags]
    kept = kept_task_choice(resumes) if resumes else {}
    load = partial(load_settings, config=arguments.config, overrides=[*arguments.overrides, *flags], base=kept)
    preset = arguments.preset or DEFAULT_PRESET
    if target is None:
        return load(preset)
    path = expand_home(target)
    if (run := locate(path)[0]).settings.exists():
        own = kept_task_choice(run.path) if arguments.preset else portable_settings(run)
        return load(preset, base=own | kept | ({"train.families": []} if arguments.tasksets else {}))
    settings = load(preset)
    if target.startswith("hf:") or (path / "config.json").is_file():
        source = target.removeprefix("hf:") if target.startswith("hf:") else str(path)
        if limits := _pretrained_limits(source, preset, load(arguments.preset or _PRETRAINED)):
            return load(arguments.preset or _PRETRAINED, base={"agent": limits, **kept})
    return settings


def _pretrained_limits(source: str, preset: str, wanted: Settings) -> Record | None:
    """On turns and tokens. `None` for the tiny model, which the default limits suit."""
    require_train_extra()
    from delta_world.core.environment import TOOLS
    from delta_world.engines.model_outline import read_outline
    from delta_world.rollout.template import Template
    from delta_world.training.tiny import is_tiny

    tokenizer, window = read_outline(source)
    if is_tiny(tokenizer):
        return None
    is_for_tiny = load_settings(preset).model.name == "tiny"
    suited = load_settings(_PRETRAINED if is_for_tiny else preset, base={"tasksets": wanted.tasksets})
    limits = suited.agent.model_dump(include={"max_turns", *_TO_THINK})
    if Template(tokenizer, TOOLS, wanted.agent.thinking).thinks:
        limits |= {name: max(limits[name], least) for name, least in _TO_THINK.items()}
    limits["context_tokens"] = min(limits["context_tokens"], window or limits["context_tokens"])
    return limits
