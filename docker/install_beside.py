"""Install the requirements on standard input, and fail rather than change the version of any installed package.

Those that are installed already are kept from pip. NeMo RL overrides some of their own pins, such as torch's cuDNN,
and pip would refuse to go on with that.
"""

import subprocess
import sys
from importlib.metadata import distributions, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def installed() -> dict[str, str]:
    return {canonicalize_name(package.name): version(package.name) for package in distributions()}


before = installed()
missing = []
for requirement in map(Requirement, sys.stdin.read().splitlines()):
    found = before.get(canonicalize_name(requirement.name))
    if found and not requirement.specifier.contains(found, prereleases=True):
        sys.exit(f"Delta World needs {requirement}, and the base image has {found}.")
    if not found or requirement.extras:
        missing.append(str(requirement))

Path("base.txt").write_text("".join(f"{name}=={found}\n" for name, found in before.items()))
subprocess.run([sys.executable, "-m", "pip", "install", "-c", "base.txt", *missing], check=True)
if changed := before.items() - installed().items():
    sys.exit(f"These packages of the base image have changed: {sorted(changed)}")
