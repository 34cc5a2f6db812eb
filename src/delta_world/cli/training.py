"""The commands that make a model."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import yaml

from delta_world.cli.options import (
    FAMILY,
    JSON,
    PRESET,
    SETTINGS,
    START,
    TASKSET,
    WORKSPACE,
    command,
    flags_from,
    json_option,
    option,
    out_option,
    set_option,
    settings_from,
)
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress, one_line
from delta_world.core.settings.engine import NemoSettings
from delta_world.engines import require_train_extra

_TRAIN_FLAGS = {"arm": "arm", "seed": "seed", "steps": "train.steps", "start": "train.start"}
_TEACH_FLAGS = {"teacher": "warm_start.teacher", "per_family": "warm_start.per_family", "workspace": "workspace.url"}
_SFT_FLAGS = {"episodes": "warm_start.episodes", "per_family": "warm_start.per_family", "seed": "seed"}


@command(
    option("--arm", help="grpo (the default), grpo-kl, or echo-λ such as echo-0.02"),
    out_option("DIR", "the run folder"),
    PRESET,
    TASKSET,
    option("--steps", metavar="N", help="training steps in all"),
    option("--seed", metavar="N", help="under uniform task sampling, arms with one seed see the same prompts"),
    START,
    *SETTINGS,
    option("--dry-run", action="store_true", help="only print the settings, and estimates of memory, time and cost"),
    JSON,
)
def train_command(arguments: Namespace, progress: Progress) -> int:
    """Fine-tune a model, train it with RL on Delta tasks, and evaluate it. The same command resumes."""
    from delta_world.engines.nemo.config import nemo_config
    from delta_world.preflight.estimate import estimate
    from delta_world.training.checks import check_model, check_overlap, check_settings
    from delta_world.workflows.train import train

    settings = settings_from(arguments, flags_from(arguments, _TRAIN_FLAGS), arguments.out)
    if arguments.dry_run:
        check_settings(settings)
        check_overlap(settings)
        check_model(settings)
        resolved = settings.model_dump(mode="json")
        if settings.engine.name == "nemo":
            resolved["nemo"] |= nemo_config(settings)
        progress.record(resolved, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).rstrip())
        if not arguments.json:  # As comments, so that either form of the output works as a --config.
            progress.line("".join(f"\n# {one_line(line)}" for line in estimate(settings)))
        return 0
    if arguments.out is None:
        raise UserError("Name the run folder with --out DIR.")
    return run_until_stopped(train(settings, arguments.out, progress), settings.guard.resume_hint)


@command(
    option("--teacher", help="solver (the default), anthropic:MODEL or openai:MODEL"),
    out_option("FILE", "the episode file", required=True),
    option("--per-family", metavar="N", help="episodes of each family (default: warm_start.per_family)"),
    TASKSET,
    FAMILY,
    WORKSPACE,
    PRESET,
    *SETTINGS,
    JSON,
)
def teach_command(arguments: Namespace, progress: Progress) -> int:
    """Collect a teacher's verified episodes from the train split in a file. The same command resumes."""
    from delta_world.training.sft.teach import teach

    families = [f"train.families={','.join(arguments.family)}"] if arguments.family else []
    settings = settings_from(arguments, [*flags_from(arguments, _TEACH_FLAGS), *families])
    work = teach(settings, arguments.out, progress)
    return run_until_stopped(work, "All that was collected is kept, and the same command resumes.")


@command(
    option("files", nargs="*", metavar="FILE", help="episode files, as from teach, or any `messages` JSONL"),
    option("--episodes", nargs="+", action="extend", metavar="FILE", help="another way to name them"),
    out_option("DIR", "the folder of the new model", required=True),
    option("--per-family", metavar="N", help="the first N episodes of each family (default: all)"),
    PRESET,
    TASKSET,
    option("--seed", metavar="N", help="fixes the order of the episodes, and a tiny model's first weights"),
    *SETTINGS,
    JSON,
)
def sft_command(arguments: Namespace, progress: Progress) -> int:
    """Make an SFT checkpoint from episode files, for `train --start`. The same command resumes."""
    require_train_extra()
    from delta_world.training.sft.command import sft

    arguments.episodes = [*arguments.files, *(arguments.episodes or ())] or None
    settings = settings_from(arguments, flags_from(arguments, _SFT_FLAGS))
    per_family = settings.warm_start.per_family if "per_family" in settings.warm_start.model_fields_set else None
    work = sft(settings, arguments.out, progress, per_family)
    return run_until_stopped(work, "The same command resumes.")


@command(
    out_option("DIR", "the study's folder, with one for each run", required=True),
    option(
        "--arm", action="append", dest="arms", help="may be repeated (default: grpo, echo-0.005, echo-0.02 and grpo-kl)"
    ),
    option("--seeds", type=int, default=3, metavar="N", help="runs of each arm (default: 3)"),
    option("--steps", metavar="N", help="training steps of each run"),
    PRESET,
    TASKSET,
    START,
    *SETTINGS,
    JSON,
)
def study_command(arguments: Namespace, progress: Progress) -> int:
    """Train several arms over several seeds from one SFT checkpoint, and compare them. The same command resumes."""
    from delta_world.workflows.study import ARMS, study

    flags = flags_from(arguments, {"start": "train.start", "steps": "train.steps"})
    # So that a seed's arms see the same prompts.
    settings = settings_from(arguments, flags, arguments.out, base={"train.task_sampling": "uniform"})
    require_train_extra()  # The study's first run would refuse too, but only once Spark has started.
    work = study(settings, arguments.out, progress, arguments.arms or ARMS, arguments.seeds)
    return run_until_stopped(work, settings.guard.resume_hint)


@command(
    option("run_folder", type=expand_home, metavar="RUN", help="the run folder"),
    out_option("DIR", "a new or empty folder for the model", required=True),
    option("--step", type=int, metavar="N", help="0 is the SFT checkpoint (default: the last step)"),
    set_option("change one of the run's own settings, such as engine.device=cpu; may be repeated"),
    json_option("print one JSON object"),
)
def export_command(arguments: Namespace, progress: Progress) -> int:
    """Write one of a run's checkpoints as a Hugging Face model, with its tokenizer and chat template."""
    from delta_world.training.export import export

    async def work() -> None:
        step = export(arguments.run_folder, arguments.step, arguments.out, arguments.overrides)
        progress.record({"step": step, "model": str(arguments.out)}, f"The model of step {step} is in {arguments.out}")

    return run_until_stopped(work(), "The run is unchanged.")


@command(
    option("trainer", metavar="HOST[:PORT]", help="the machine that runs `train`, and its nemo.port"),
    option("--role", choices=["sampler", "trainer"], default="sampler", help="(default: sampler)"),
    option("--gpus", type=int, default=1, metavar="N", help="the run's nemo.gpus (default: 1)"),
    option("--wait", type=float, default=1800, metavar="S", help="for the run to begin (default: 1800)"),
    option("--rejoin", type=float, default=0, metavar="S", help="for it to resume, once gone (default: 0)"),
)
def join_command(arguments: Namespace, progress: Progress) -> int:
    """Lend this machine's GPUs to a run of the nemo engine on another, until that run ends."""
    from delta_world.engines.nemo import require_nemo
    from delta_world.engines.nemo.nodes import count_gpus, join

    host, port = _split(arguments.trainer)
    if arguments.gpus < 1 or not (arguments.wait >= 0 and arguments.rejoin >= 0):
        raise UserError("--gpus must be at least 1, and --wait and --rejoin at least 0.")
    require_nemo()
    if (found := count_gpus()) < arguments.gpus:
        raise UserError(f"--gpus is {arguments.gpus}, but this machine has {found} GPU(s).")
    limits = {"wait_s": arguments.wait, "rejoin_s": arguments.rejoin}
    work = join(host, port, arguments.role, arguments.gpus, **limits, say=partial(print, flush=True))
    return run_until_stopped(work, "This machine has left the run.")


def _split(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address:
            return parts.hostname, parts.port or NemoSettings().port
    raise UserError(f"The trainer is given as HOST or HOST:PORT, not {address!r}.")
