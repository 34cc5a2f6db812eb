"""The keys of model APIs, which come from the environment and go nowhere but to their API."""

import os

ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
OPENAI_KEYS = ("OPENAI_API_KEY",)

_withheld: dict[str, str] = {}


def api_key(variable: str) -> str:
    """A key by its variable's name; empty if there is none."""
    return os.environ.get(variable, _withheld.get(variable, "")).strip()


def withhold_api_keys() -> None:
    """Take the keys out of the environment, before a program starts that would copy it to files or command lines."""
    _withheld.update({name: os.environ.pop(name) for name in (*ANTHROPIC_KEYS, *OPENAI_KEYS) if name in os.environ})
