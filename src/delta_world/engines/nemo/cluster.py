"""The Ray cluster. It is started once and lasts as long as the process, so a sampler's machine joins only once."""

import logging
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.engine import NemoSettings
from delta_world.engines import loss
from delta_world.engines.model_outline import first_line
from delta_world.engines.nemo import in_worker, objective
from delta_world.engines.nemo.deadline import Log
from delta_world.engines.nemo.nodes import count_gpus, offer, turn_off_telemetry
from delta_world.engines.nemo.overrides import Tree

_log = logging.getLogger(__name__)


def connect(nemo: NemoSettings, layout: Tree, log: Log) -> None:
    """Start or reach the cluster, and wait until it has the machines of NeMo RL's `cluster` section."""
    nodes, gpus = layout["num_nodes"], layout["gpus_per_node"]
    if not ray.is_initialized():
        _start(nemo, nodes, gpus, log)
    deadline = time.monotonic() + nemo.join_timeout_s
    if nemo.ray_address is None and (here := _gpus_by_node()[_this_node()]) < gpus:
        raise UserError(f"nemo.placement={nemo.placement} needs {gpus} GPU(s) on this machine, which has {here}.")
    if _ready(gpus) < nodes and nemo.ray_address is None:
        _log.warning(f"Waiting for {nodes - 1} machine(s) to run: delta-world join {_address()}")
    while (ready := _ready(gpus)) < nodes:
        if time.monotonic() > deadline:
            raise InfrastructureError(
                f"The run needs {nodes} machine(s) with {gpus} GPU(s) each, and after {nemo.join_timeout_s:g} s"
                f" (nemo.join_timeout_s) the Ray cluster at {_address()} has {ready}."
            )
        time.sleep(0.5)


def share_files(folder: Path, files: list[Path]) -> None:
    """Give every other machine these files, in a folder of the same name. The sampler's needs no shared disk."""
    others = [node for node, gpus in _gpus_by_node().items() if gpus and node != _this_node()]
    contents = {file.name: file.read_bytes() for file in files} if others else {}
    write = ray.remote(num_cpus=0)(in_worker.write_missing_files)
    places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in others]
    ray.get([write.options(scheduling_strategy=place).remote(str(folder), contents) for place in places])


def release_gpus() -> None:
    """Remove this process's placement groups, which ends their workers: those of a start that failed halfway too."""
    for group in ray.util.placement_group_table().values():
        if group["state"] != "REMOVED" and group["name"].startswith("grpo_"):
            with suppress(ValueError):  # Names are looked up among our own groups only.
                ray.util.remove_placement_group(ray.util.get_placement_group(group["name"]))


def _start(nemo: NemoSettings, nodes: int, gpus: int, log: Log) -> None:
    turn_off_telemetry()
    options = {} if nemo.ray_address else offer("trainer", min(gpus, count_gpus()), head=True)
    if nodes > 1 and not nemo.ray_address:
        _require_free(nemo.port)
        os.environ["RAY_GCS_SERVER_PORT"] = str(nemo.port)
    # Ray prints its workers' lines and its own errors from threads of its own, through this function alone.
    ray._private.worker.print_to_stdstream = log.forward
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with log.capturing():
            ray.init(
                address=nemo.ray_address or "local",
                include_dashboard=False,
                configure_logging=False,
                runtime_env={"env_vars": _environment()},
                **options,
            )
    except Exception as error:  # Each of Ray's processes fails with an error of its own.
        raise InfrastructureError(f"Cannot start Ray: {first_line(error)} See {log.path}.") from error
    finally:
        os.environ.pop("RAY_GCS_SERVER_PORT", None)
        signal.signal(signal.SIGTERM, handler)  # Ray's would end the process with no word and no clean-up.
    logging.getLogger("ray").handlers[:] = [logging.StreamHandler(log.file)]
    # Our package is not installed in the workers' environments.
    for module in (loss, objective, in_worker):
        ray.cloudpickle.register_pickle_by_value(module)


def _environment() -> dict[str, str]:
    """What NeMo RL's own `init_ray` passes on."""
    return {name: value for name, value in os.environ.items() if name != "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"}


def _require_free(port: int) -> None:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise UserError(f"Other machines cannot join on nemo.port, {port}: {os.strerror(error.errno or 0)}.") from None


def _gpus_by_node() -> dict[str, int]:
    return {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]}


def _ready(gpus: int) -> int:
    return sum(count >= gpus for count in _gpus_by_node().values())


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _address() -> str:
    return str(ray.get_runtime_context().gcs_address)
