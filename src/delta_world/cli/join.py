"""Lend this machine's GPUs to a run of the nemo engine on another, until that run ends."""

import argparse
from functools import partial
from urllib.parse import urlsplit

from delta_world.cli.stopping import run_until_stopped
from delta_world.core.errors import UserError
from delta_world.core.settings.nemo import NemoSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trainer", metavar="HOST[:PORT]", help="the machine that runs `train`, and its nemo.port")
    parser.add_argument("--role", choices=["sampler", "trainer"], default="sampler", help="(default: sampler)")
    parser.add_argument("--gpus", type=int, default=1, metavar="N", help="the run's nemo.gpus (default: 1)")
    parser.add_argument("--wait", type=float, default=1800, metavar="S", help="for the run to begin (default: 1800)")
    parser.add_argument("--rejoin", type=float, default=0, metavar="S", help="for it to resume, once gone (default: 0)")


def run(arguments: argparse.Namespace) -> int:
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
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address:
            return parts.hostname, parts.port or NemoSettings().port
    except ValueError:
        pass
    raise UserError(f"The trainer is given as HOST or HOST:PORT, not {address!r}.")
