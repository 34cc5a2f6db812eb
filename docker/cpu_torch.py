"""Make a Python environment with conda-forge's CPU build of PyTorch. The wheel would bring 4 GB of CUDA with it."""

import asyncio
import os
import sys

import rattler

PACKAGES = ["python 3.13.*", "pip", "pytorch 2.14.* cpu*"]


async def main(prefix: str) -> None:
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(main(sys.argv[1]))
os._exit(0)  # On a busy machine, rattler's threads can outlive the interpreter and abort it.
