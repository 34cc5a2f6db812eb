"""The command that uses an agent: it works on a copy of the user's tables, and hands over a script to review."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from delta_world.cli.ask_text import Shown, describe_change, describe_ending, indented
from delta_world.cli.model_settings import model_settings_from
from delta_world.cli.options import JSON, SETTINGS, command, option
from delta_world.cli.stopping import run_until_stopped
from delta_world.core.engine import Engine
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home, write_text
from delta_world.core.progress import Progress, one_line
from delta_world.core.rollout import Ending, Rollout
from delta_world.core.settings import PRESETS, Settings
from delta_world.rollout.loop import Activity, EpisodeRunner, play_episode
from delta_world.rollout.parsing import without_thought
from delta_world.tasks.own.task_file import add_table
from delta_world.workspace.fixture import UserTable
from delta_world.workspace.review_script import review_script

if TYPE_CHECKING:
    from delta_world.service.fork import Fork


@command(
    option(
        "model", metavar="MODEL", help="a run, a checkpoint, a model folder, hf:MODEL, anthropic:MODEL or openai:MODEL"
    ),
    option("prompt", metavar="PROMPT", help="what to do or to find out"),
    option(
        "--table",
        action="append",
        required=True,
        dest="tables",
        metavar="NAME=PATH",
        help="a name such as shop.orders, and a Delta folder or a Parquet or CSV file; may be repeated",
    ),
    option("--out", type=expand_home, metavar="FILE", help="save the script as a new .sql or .py file"),
    option("--step", type=int, metavar="N", help="a run's step; 0 is before RL (default: the latest)"),
    option("--preset", help=f"{', '.join(PRESETS)} (default: what suits the model)"),
    *SETTINGS,
    JSON,
)
def ask_command(arguments: Namespace, progress: Progress) -> int:
    """Have a model work on a copy of your tables. Shows its calls, what changed, and a script for you to review."""
    from delta_world.evaluation.target import find_target
    from delta_world.service.fork import open_fork

    if not arguments.prompt.strip():
        raise UserError("The prompt is empty.")
    tables, prompt = _tables(arguments.tables), arguments.prompt.encode(errors="replace").decode()
    if arguments.out:
        _check_out(arguments.out, tables)
    settings = model_settings_from(Namespace(**vars(arguments), workspace=None, tasksets=None), arguments.model, [])
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        target = find_target(arguments.model, settings, arguments.step, scratch)
        progress.line(f"Starting Spark, and copying {', '.join(table.name for table in tables)}")
        fork = stack.enter_context(open_fork(tables, prompt, settings.workspace))
        engine = stack.enter_context(target.engine(settings)) if target.weights else None
        if engine:
            engine.sampler.sync_weights(target.step or 0)
        progress.line(f"Asking {target.name}\n")

        async def work() -> None:
            if engine:
                rollout = await _ask_model(engine, fork, settings, progress)
            else:
                rollout = await _ask_api(target.name, fork, settings, scratch / "replies.jsonl", progress)
            _report(rollout, fork, "agent" if engine else "api", arguments.out, progress)

        return run_until_stopped(work(), "Your tables are as they were.")


def _tables(given: Sequence[str]) -> list[UserTable]:
    tables: dict[str, UserTable] = {}
    for pair in given:
        name, _, place = pair.partition("=")
        if not place:
            raise UserError(f"--table takes NAME=PATH, such as shop.orders=data/orders.parquet, not {pair!r}.")
        add_table(tables, name, expand_home(place))
    return list(tables.values())


def _check_out(out: Path, tables: Sequence[UserTable]) -> None:
    if out.suffix not in (".sql", ".py"):
        raise UserError(f"--out takes a file that ends in .sql or .py, not {out}.")
    for path in (out, out.with_suffix(".py")):  # A change that needs Python makes it a .py file.
        if os.path.lexists(path):
            raise UserError(f"{path} exists, and is left alone. Name another file with --out.")
    if table := next((table for table in tables if out.resolve().is_relative_to(table.path)), None):
        raise UserError(f"{out} is in the folder of {table.name}, which is never written to.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"{out} cannot be written: {folder} is not a folder that you may write to.")


async def _ask_model(engine: Engine, fork: Fork, settings: Settings, progress: Progress) -> Rollout:
    from delta_world.rollout.sampler_policy import Agent
    from delta_world.training.tiny import is_tiny

    if is_tiny(engine.trainer.tokenizer):
        progress.line("warning: the tiny model knows only the phrases of its own tasks, so expect no useful work.")
    return await _play(Agent(engine.sampler, engine.trainer.tokenizer, fork, settings.agent), fork, settings, progress)


async def _ask_api(name: str, fork: Fork, settings: Settings, journal: Path, progress: Progress) -> Rollout:
    from delta_world.rollout.api import open_api_agent

    async with open_api_agent(name, fork, settings, journal, progress) as agent:
        try:
            return await _play(agent, fork, settings, progress)
        finally:
            if agent.spent is not None:
                progress.record({"event": "cost", "dollars": agent.spent}, f"${agent.spent:.4f} spent")


async def _play(agent: EpisodeRunner[Any], fork: Fork, settings: Settings, progress: Progress) -> Rollout:
    """One try: after a failure of ours, a second would show its calls as if they followed the first's."""
    shown = Shown(progress)
    fork.on_call, fork.on_result = shown.call, shown.result
    rollout, _ = await play_episode(shown.watching(agent.policy), fork, fork.task, settings.seed, Activity())
    return rollout


def _report(rollout: Rollout, fork: Fork, limits: str, out: Path | None, progress: Progress) -> None:
    said = [message["content"] for message in rollout.messages if message["role"] == "assistant"]
    finished = rollout.ending in (Ending.SUBMITTED, Ending.NO_CALL)
    answer = without_thought(said[-1]) if rollout.ending is Ending.NO_CALL and said else fork.answer
    if rollout.ending is Ending.LENGTH and said:
        progress.line(f"an unfinished turn\n{indented(said[-1])}")
    record = {"event": "answer", "answer": answer, "ending": rollout.ending.value}
    progress.record(record, describe_ending(rollout.ending, answer, limits))

    progress.line("\nWhat changed in the copy:" if fork.changes else "\nNo rows or definitions changed in the copy.")
    for change in fork.changes:
        progress.record({"event": "change", **asdict(change)}, describe_change(change))

    script = review_script(fork.steps, finished=finished, as_python=out is not None and out.suffix == ".py")
    path = out.with_suffix(".py") if out and script.language == "python" else out
    record = {"event": "script", **asdict(script), "path": str(path) if path and script.text else None}
    progress.record(record, f"\nScript:\n{indented(script.text)}" if script.text else "There is no script.")
    if path and script.text:
        write_text(path, script.text)
        progress.line(f"\nWrote {one_line(str(path))}")
