"""Text from files, users and models, made harmless to print."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""The control characters but for tab and line feed, and those that change the direction of text."""


def printable(text: str) -> str:
    r"""Spell out what a terminal would obey: an escape becomes `\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, for a name, which must not start a line of its own."""
    return printable(text).replace("\n", r"\n")
