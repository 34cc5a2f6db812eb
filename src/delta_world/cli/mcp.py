"""The command that lets another program's agent play a task."""

import asyncio
import json
import signal
import sys
from argparse import Namespace
from dataclasses import asdict

from delta_world.cli.options import SETTINGS, WORKSPACE, command, option, taskset_option, workspace_from
from delta_world.core.environment import Verdict
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.progress import Progress, printable
from delta_world.environment import check_environment


@command(
    option("task", help="a task's id, such as dev/A/0"),
    option("--results", type=expand_home, metavar="FILE", help="append the task, reward and reason as a line of JSON"),
    taskset_option("the built-in ones"),
    WORKSPACE,
    *SETTINGS,
)
def mcp_command(arguments: Namespace, progress: Progress) -> None:
    """Serve one episode over MCP, on standard input and output."""
    settings = workspace_from(arguments)
    try:
        from delta_world.adapters.mcp import serve
    except ImportError as error:
        raise UserError(f'This needs version 2 of the MCP SDK: pip install ".[mcp]". ({error})') from None
    check_environment(settings)

    def append(text: str) -> None:
        if arguments.results:
            try:
                with arguments.results.open("a", encoding="utf-8") as results:
                    results.write(text)
            except OSError as error:
                raise UserError(f"Cannot write to {arguments.results}: {error.strerror}.") from None

    def report(verdict: Verdict) -> None:
        print(printable(f"{arguments.task}: reward {verdict.reward:g}. {verdict.reason}"), file=sys.stderr)
        append(json.dumps({"task": arguments.task, **asdict(verdict)}) + "\n")

    append("")
    # The SDK's read of standard input cannot be cancelled. The service frees a dead client's episode.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(arguments.task, settings, report))
