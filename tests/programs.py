"""Programs that some tests need and pip cannot install."""

import os
import shutil

import pytest


def require(name):
    """The program's path. Without it the test is skipped, or fails if DELTA_WORLD_REQUIRE_PROGRAMS is set, as in CI."""
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("DELTA_WORLD_REQUIRE_PROGRAMS") else pytest.skip
    give_up(f"needs {name} on PATH")
