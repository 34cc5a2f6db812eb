"""Serve episodes over HTTP, on a Spark server of the service's own."""

import argparse
import asyncio
import logging

from delta_world.cli.options import add_settings_options, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="off loopback, DELTA_WORLD_TOKEN must hold a token")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free port (default: 8080)")
    parser.add_argument("--until-stdin-closes", action="store_true", help="stop with the program that started it")
    add_settings_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments).workspace
    from delta_world.service.serving import serve

    logging.basicConfig(format="delta-world: %(message)s")
    asyncio.run(serve(settings, arguments.host, arguments.port, until_stdin_closes=arguments.until_stdin_closes))
