"""The `delta-world` command."""

import argparse
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

from delta_world.cli.options import COMMANDS
from delta_world.core.errors import GuardStop, InfrastructureError, UserError
from delta_world.core.progress import Progress, printable

EXIT_FAILED = 1
EXIT_USER_ERROR = 2
_EXIT_STATUSES = {UserError: EXIT_USER_ERROR, GuardStop: GuardStop.EXIT_CODE}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="delta-world", description="Train an LLM agent to operate Delta Lake tables.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in ("training", "evaluation", "diagnostics", "environment", "own_tasks", "ask", "mcp"):
        importlib.import_module(f"delta_world.cli.{group}")
    for name, (run, options) in COMMANDS.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run, json=False)
        for add_to in options:
            add_to(command)
    return parser


def main(argv: list[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a table's signs, or a model's alphabet.
    try:
        arguments = build_parser().parse_args(argv)
        return arguments.run(arguments, Progress(as_json=arguments.json)) or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader went away. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, GuardStop, InfrastructureError, OSError) as error:
        print(f"delta-world: {printable(str(error))}", file=sys.stderr)
        return next((status for kind, status in _EXIT_STATUSES.items() if isinstance(error, kind)), EXIT_FAILED)
