"""A real browser that contacts nothing."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from programs import require

_CLOSED = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
    "--no-proxy-server",
]


@contextmanager
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_CLOSED) as browser:
        yield browser
