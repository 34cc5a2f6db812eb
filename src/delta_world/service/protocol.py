"""What a service and its client must agree on."""

import os

MAX_BODY_BYTES = 2**20
TOKEN_VARIABLE = "DELTA_WORLD_TOKEN"
READY = "Serving episodes at "
"""The start of the line that a service prints when it is warm. Its address follows."""


def token_from_environment() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None
