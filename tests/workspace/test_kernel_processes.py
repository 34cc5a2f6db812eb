"""Kernels and their confinement, without Spark."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest
from services import WITHOUT_LANDLOCK, command_after, failing_system_call

from delta_world.workspace.kernel.confinement import gaps

pytestmark = pytest.mark.skipif(bool(gaps()), reason="this system cannot confine a kernel")


def run(code, *arguments):
    return subprocess.run([sys.executable, "-c", dedent(code), *arguments], capture_output=True, text=True)


def test_a_busy_kernel_and_its_parent_die_with_a_killed_service():
    service = """
        import socket, sys
        from delta_world.workspace.kernel.parent import Parent
        from delta_world.workspace.kernel.wire import Frame, Wire
        parent, (ours, theirs) = Parent(), socket.socketpair()
        parent.fork(theirs.fileno(), sys.stdout.fileno(), 256)
        wire = Wire(ours)
        wire.receive()
        wire.send(Frame.RUN, b"print('busy')\\nwhile True: pass")
        input()
    """
    command = [sys.executable, "-c", dedent(service)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "busy\n"
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) == 2
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)


def test_confinement_needs_no_privileges():
    code = """
        import os, pathlib, socket, sys
        from delta_world.workspace.kernel.confinement import confine, gaps
        gaps()
        folder = pathlib.Path(sys.argv[1])
        if os.getuid() == 0:
            os.setuid(65534)
        print((folder / "secret").read_text())
        confine(256, [folder / "library"])
        for attempt in ((folder / "library").read_text, (folder / "secret").read_text, socket.socket):
            try:
                print(attempt())
            except PermissionError:
                print("denied")
    """
    with tempfile.TemporaryDirectory() as folder:  # Another user cannot enter pytest's own folders.
        Path(folder).chmod(0o755)
        for name in ("secret", "library"):
            Path(folder, name).write_text(name)
            Path(folder, name).chmod(0o644)
        assert run(code, folder).stdout.split() == ["secret", "library", "denied", "denied"]


@pytest.mark.parametrize(
    ("system", "lacks"),
    [
        (WITHOUT_LANDLOCK, "lacks Landlock"),
        ("import sys; sys.modules['pyseccomp'] = None\n", "lacks seccomp"),
        (failing_system_call(446), "lacks the permission"),  # landlock_restrict_self
    ],
    ids=["no Landlock", "no libseccomp", "Landlock is there but fails"],
)
def test_python_never_runs_half_confined(system, lacks):
    code = """
from delta_world.workspace.kernel.confinement import confine, gaps
print("lacks", *gaps(), flush=True)
confine(256, [])
print("ran")
"""
    printed = run(system + code).stdout
    assert lacks in printed and "ran" not in printed.split()


def test_a_setting_makes_that_fatal(tmp_path):
    settings = ("--set=workspace.require_confinement=true", f"--set=workspace.cache_dir={tmp_path}")
    command = [*command_after(WITHOUT_LANDLOCK), "serve", "--port=0", *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0 and "lacks Landlock" in result.stderr and "Traceback" not in result.stderr
