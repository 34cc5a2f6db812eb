"""The stand-ins' record of calls, their faults, and the wire that carries their weights.

A file named as the record plus `.fault`, holding `METHOD hang`, `METHOD fail` or `METHOD die`, makes that method do so.
One that holds `memory low` leaves no room for the sampler beside the trainer.
"""

import json
import os
import socket
import threading
import time
from functools import cache
from multiprocessing import connection
from pathlib import Path

import ray

_RECORD = os.environ.get("DELTA_WORLD_STAND_IN_CALLS")


def record(role, method, data=None, **details):
    fields = {name: [str(value.dtype), *value.shape] for name, value in (data or {}).items() if hasattr(value, "shape")}
    place = {"host": socket.gethostname(), "on_head": _on_head()}
    line = json.dumps({"role": role, "method": method, **place, "fields": fields, **details}, default=str)
    print(f"stand-in: {line}", flush=True)
    if not _RECORD:
        return
    with Path(_RECORD).open("a") as file:
        file.write(f"{line}\n")
    fault = Path(f"{_RECORD}.fault")
    faulty, kind = fault.read_text().split() if fault.exists() else (None, None)
    if faulty == method:
        if kind == "hang":
            threading.Event().wait()
        if kind == "die":
            os._exit(1)
        raise RuntimeError("CUDA out of memory. Tried to allocate 4.00 GiB.")


def has_fault(name):
    fault = Path(f"{_RECORD}.fault")
    return fault.exists() and fault.read_text().split()[0] == name


@cache
def _on_head():
    [node] = [node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id()]
    return "node:__internal_head__" in node["Resources"]


def gpu_address():
    """A socket that only the two workers of one GPU share."""
    return f"\0delta-world-{ray.get_runtime_context().get_node_id()}-{ray.get_gpu_ids()[0]}"


def dial(address):
    """As in the real transfers, each side waits without end for the other."""
    while True:
        try:
            return connection.Client(address)
        except ConnectionRefusedError:
            time.sleep(0.05)
