"""Find a Java that Spark 4.1 runs on."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from delta_world.core.errors import UserError

SUPPORTED = (17, 21)


def find_java() -> Path:
    """The first fitting Java of: `JAVA_HOME`, the `PATH`, this Python environment's own, and the system's."""
    unfit = []
    for java in _candidates():
        version = _major_version(java)
        if version in SUPPORTED:
            return java
        unfit.append(f"{java} is Java {version}" if version else f"{java} does not run")
    found = "; ".join(dict.fromkeys(unfit)) or "none was found"
    raise UserError(
        f"Spark needs Java 17 or 21, but {found}. Install one (Debian: default-jre-headless; conda-forge: openjdk=17)"
        " and point JAVA_HOME at it, or leave JAVA_HOME unset."
    )


def _candidates() -> Iterator[Path]:
    if home := os.environ.get("JAVA_HOME"):
        # The user's explicit choice is never passed over in silence.
        yield Path(home, "bin", "java")
        return
    if on_path := shutil.which("java"):
        yield Path(on_path)
    yield from Path(sys.prefix).glob("java/bin/java")
    yield from sorted(Path("/usr/lib/jvm").glob("*/bin/java"))


@cache
def _major_version(java: Path) -> int | None:
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60, check=True).stderr
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else None


if __name__ == "__main__":
    try:
        print(find_java())
    except UserError as error:
        sys.exit(str(error))
