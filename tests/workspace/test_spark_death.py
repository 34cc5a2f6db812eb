"""This ends the workspace that the tests share, so its file sorts after the others that use it."""

import os
import signal

import psutil
import pytest

from delta_world.core.errors import InfrastructureError
from delta_world.workspace.fixture import Fixture

pytestmark = pytest.mark.xdist_group("workspace")


def test_the_death_of_spark_is_our_failure_even_if_the_code_catches_it(workspace):
    sandbox = workspace.new_sandbox()
    sandbox.build(Fixture(()))
    kernel = psutil.Process(int(workspace.run_python(sandbox, "import os; os.getpid()").observation))
    os.kill(workspace.server.pid, signal.SIGKILL)
    with pytest.raises(InfrastructureError):
        workspace.run_python(sandbox, "try: spark.sql('SELECT 1').collect()\nexcept BaseException: pass")
    workspace.stop()
    assert not kernel.is_running()
