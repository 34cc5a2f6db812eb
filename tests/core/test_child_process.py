import os
import subprocess
import sys
import time

import psutil

from delta_world.core.child_process import ChildProcess

WITH_A_CHILD = ["sh", "-c", "sleep 1000 & echo $!; wait"]
OWNER = """
import os, pathlib, sys
from delta_world.core.child_process import ChildProcess, scratch_folder
log, parent = map(pathlib.Path, sys.argv[1:3])
with scratch_folder(parent, 'weights-'):
    held = ChildProcess(sys.argv[3:], log, os.environ)
    sys.stdin.read()
"""


def until(condition):
    while not (value := condition()):
        time.sleep(0.01)
    return value


def grandchild(log):
    return psutil.Process(int(until(lambda: log.exists() and log.read_text())))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_stopping_ends_what_the_program_started(tmp_path):
    program = ChildProcess(WITH_A_CHILD, tmp_path / "log", os.environ, scratch=tmp_path)
    child = grandchild(tmp_path / "log")
    assert program.status is None
    program.stop()
    assert until(lambda: is_gone(child)) and program.status == 143 and tmp_path.exists()


def test_so_does_its_own_death(tmp_path):
    program = ChildProcess(WITH_A_CHILD, tmp_path / "log", os.environ)
    child = grandchild(tmp_path / "log")
    child.parent().kill()
    assert until(lambda: is_gone(child)) and until(lambda: program.status) == 137
    program.stop()


def test_nothing_outlives_an_owner_that_is_killed(tmp_path):
    log, scratch = tmp_path / "log", tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen([sys.executable, "-c", OWNER, log, scratch, *WITH_A_CHILD], stdin=subprocess.PIPE) as owner:
        grandchild(log)
        until(lambda: len(psutil.Process(owner.pid).children(recursive=True)) == 5)
        assert len(list(scratch.iterdir())) == 1
        descendants = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert until(lambda: all(map(is_gone, descendants)))
    assert list(scratch.iterdir()) == []
