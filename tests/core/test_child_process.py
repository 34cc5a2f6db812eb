import os
import socket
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
JOINER = """
import asyncio, sys
from delta_world.engines.nemo.nodes import join
asyncio.run(join('127.0.0.1', int(sys.argv[1]), 'sampler', 1, wait_s=60, rejoin_s=0, say=print))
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


def test_a_machine_that_joined_leaves_no_ray_node_when_it_is_killed(tmp_path):
    """Ray is not installed here, so its `start --block` is a program that only waits."""
    (tmp_path / "ray" / "scripts").mkdir(parents=True)
    (tmp_path / "ray" / "scripts" / "scripts.py").write_text(
        "import os, pathlib, signal; pathlib.Path('pid').write_text(str(os.getpid())); signal.pause()"
    )
    with socket.create_server(("127.0.0.1", 0)) as trainer:
        command = [sys.executable, "-c", JOINER, str(trainer.getsockname()[1])]
        with subprocess.Popen(command, cwd=tmp_path) as joiner:
            node = grandchild(tmp_path / "pid")
            joiner.kill()
    assert until(lambda: is_gone(node))
