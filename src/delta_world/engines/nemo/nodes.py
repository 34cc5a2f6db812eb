"""What each machine offers to the Ray cluster."""

import os
from typing import Any, Literal

from delta_world.core.errors import UserError

Role = Literal["trainer", "sampler"]

TRAINER_MARK = "nvlink_domain_trainer"
"""NeMo RL places the trainer first, on nodes that name an NVLink domain. The sampler gets those that are left."""


def offer(role: Role, gpus: int, *, head: bool = False) -> dict[str, Any]:
    """Ray's CPUs are only tickets. NeMo RL takes up to two a GPU, then waits without end for one more."""
    resources = {TRAINER_MARK: 1, "topo_rank": 1 if head else 2} if role == "trainer" else {}
    return {"num_cpus": 2 * gpus + 2, "num_gpus": gpus, "object_store_memory": 2**30, "resources": resources}


def count_gpus() -> int:
    """Megatron's worker takes a GPU's number on the machine for its place among the visible ones."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and visible != ",".join(map(str, range(visible.count(",") + 1))):
        raise UserError(
            f"CUDA_VISIBLE_DEVICES is {visible!r}, and NeMo RL's trainer works only with 0, 0,1 and so on."
            " Choose the GPUs for the container instead, as with `docker run --gpus device=3`."
        )
    import torch

    return torch.cuda.device_count()


def turn_off_telemetry() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
