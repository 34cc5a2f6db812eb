"""Start real services and talk to them."""

import errno
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from delta_world.core.environment import Call
from delta_world.service.protocol import READY

COMMAND = [sys.executable, "-m", "delta_world"]


def failing_system_call(number):
    """Python code after which a system call of Landlock's is missing, for the process and its children."""
    rule = f"calls.add_rule(pyseccomp.ERRNO({errno.ENOSYS}), {number})"
    return f"import pyseccomp; calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW); {rule}; calls.load()\n"


WITHOUT_LANDLOCK = failing_system_call(444)  # landlock_create_ruleset


def command_after(code):
    """The `delta-world` command, in a Python that first runs `code`."""
    return [sys.executable, "-c", f"{code}\nimport runpy; runpy.run_module('delta_world', run_name='__main__')"]


@dataclass
class Service:
    url: str
    process: subprocess.Popen


@contextmanager
def running_service(cache_dir, env=None, command=COMMAND, arguments=(), **settings):
    overrides = [f"--set=workspace.{key}={value}" for key, value in {"cache_dir": cache_dir, **settings}.items()]
    command = [*command, "serve", "--port=0", "--until-stdin-closes", *arguments, *overrides]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        line = process.stdout.readline().strip()
        assert line.startswith(READY), "the service did not start"
        yield Service(line.removeprefix(READY), process)


def sql(query):
    return Call("run_sql", {"query": query})


def python(code):
    return Call("run_python", {"code": code})


def metric(url, name, **labels):
    with urlopen(f"{url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(
        s.value for s in samples if s.name == f"delta_world_service_{name}" and labels.items() <= s.labels.items()
    )
