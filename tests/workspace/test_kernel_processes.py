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

from delta_world.workspace.kernel.confinement import gaps

pytestmark = pytest.mark.skipif(bool(gaps()), reason="this system cannot confine a kernel")

WITHOUT_LANDLOCK = """
import errno, pyseccomp
calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
calls.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)  # landlock_create_ruleset
calls.load()
"""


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


def test_a_system_without_landlock_is_warned_of_once():
    check = "from delta_world.workspace.kernel.kernels import check_confinement as check; check(False); check(False)"
    result = run(WITHOUT_LANDLOCK + check)
    assert result.returncode == 0 and result.stderr.count("lacks Landlock") == 1


def test_a_setting_makes_that_fatal(tmp_path):
    serve = "import runpy; runpy.run_module('delta_world', run_name='__main__')"
    settings = ("--set=workspace.require_confinement=true", f"--set=workspace.cache_dir={tmp_path}")
    result = run(WITHOUT_LANDLOCK + serve, "serve", "--port=0", *settings)
    assert result.returncode != 0 and "lacks Landlock" in result.stderr and "Traceback" not in result.stderr
