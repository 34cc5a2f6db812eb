"""Run the scripted solver on tasks. Exits with 1 if it fails any."""

import argparse
import asyncio

from delta_world.cli import tasks
from delta_world.cli.options import add_settings_options, settings_from
from delta_world.core.progress import Progress
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import Demonstration, demonstrate

_AT_ONCE = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks.add_arguments(parser)
    add_workspace_options(parser)


def add_workspace_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="URL", help="a running service (default: start one)")
    add_settings_options(parser)


def workspace_from(arguments: argparse.Namespace) -> WorkspaceSettings:
    return settings_from(arguments, [f"workspace.url={arguments.workspace}"] if arguments.workspace else []).workspace


def run(arguments: argparse.Namespace) -> int:
    ids, progress = tasks.chosen_tasks(arguments), Progress(as_json=arguments.json)
    solved = asyncio.run(_solve(ids, workspace_from(arguments), progress))
    progress.line(f"Solved {solved} of {len(ids)}.")
    return 0 if solved == len(ids) else 1


async def _solve(ids: list[str], settings: WorkspaceSettings, progress: Progress) -> int:
    from delta_world.service.client import connect

    solved, slots = 0, asyncio.Semaphore(_AT_ONCE)
    async with connect(settings) as environment:

        async def solve(task: str) -> Demonstration:
            async with slots:
                return await demonstrate(environment, task)

        pending = [asyncio.create_task(solve(task)) for task in ids]
        try:
            with progress.bar("solving", len(ids)) as advance:
                for episode in pending:
                    solved += _report(await episode, progress)
                    advance()
        finally:
            for episode in pending:
                episode.cancel()
            await asyncio.gather(*pending, return_exceptions=True)
    return solved


def _report(episode: Demonstration, progress: Progress) -> bool:
    calls = [{"tool": c.tool, "arguments": c.arguments, "observation": r.observation} for c, r in episode.calls]
    reward, reason = episode.verdict.reward, episode.verdict.reason
    record = {"id": episode.task, "family": episode.family, "kind": episode.kind, "reward": reward, "reason": reason}
    progress.record(record | {"calls": calls}, f"{episode.task} ({episode.kind}): reward {reward:g}. {reason}")
    return reward == 1
