"""Do an episode yourself, in the terminal."""

import argparse
import asyncio
import sys
from contextlib import AsyncExitStack

from delta_world.cli.solve import add_workspace_options, workspace_from
from delta_world.core.environment import Call
from delta_world.core.terminal import printable
from delta_world.tasks import get_task

_HELP = """\
Type SQL and press Enter; end a line with \\ to go on in the next.
  python CODE      run Python, with `spark` and `DeltaTable`
  submit [ANSWER]  end the episode and see the verdict (Ctrl-D ends it with no answer)"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", default="dev/A/0", help="a task's id (default: dev/A/0)")
    add_workspace_options(parser)


def run(arguments: argparse.Namespace) -> None:
    task, settings = get_task(arguments.task), workspace_from(arguments)
    from delta_world.service.client import connect

    if sys.stdin.isatty():
        import readline  # noqa: F401  (gives `input` its line editing and history)
    print(f"{task.prompt}\n\n{_HELP}\n\nStarting the workspace...", flush=True)
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            environment = runner.run(stack.enter_async_context(connect(settings)))
            episode = runner.run(environment.open(task.id))
            stack.push_async_callback(episode.close)
            while call := _read_call():
                result = runner.run(episode.call(call))
                print(printable(result.observation))
                if result.done:
                    break
            verdict = runner.run(episode.finish())
            print(printable(f"Reward {verdict.reward:g}. {verdict.reason}"))
        finally:
            runner.run(stack.aclose())


def _read_call() -> Call | None:
    text = ""
    try:
        while not text:
            text = input("> ").strip()
        while text.endswith("\\"):
            text = text[:-1] + "\n" + input(". ").rstrip()
    except EOFError:
        print()
        return None
    word, *rest = text.split(maxsplit=1)
    match word.lower():
        case "python":
            return Call("run_python", {"code": "".join(rest)})
        case "submit":
            return Call("submit", {"answer": "".join(rest)})
    return Call("run_sql", {"query": text})
