"""What NeMo RL's workers have no method for. These run inside them, sent by value, so they import nothing of ours."""

import dataclasses
import gc
from pathlib import Path
from typing import Any


def set_learning_rate(worker: Any, rate: float) -> None:
    """It holds for the next optimizer step, after which Megatron's scheduler puts its own rate back."""
    for group in worker.optimizer.param_groups:
        group["lr"] = rate


def set_temperature(worker: Any, temperature: float) -> None:
    """The trainer divides its logits by this, in scoring and training alike."""
    worker.sampling_params = dataclasses.replace(worker.sampling_params, temperature=temperature)


def write_weights(worker: Any, path: str) -> None:
    """Write what a weight transfer would send. Every rank must take part in gathering it."""
    from safetensors.torch import save_file

    named = worker.megatron_bridge.export_hf_weights(
        [worker.model], show_progress=False, conversion_tasks=worker.refit_conversion_tasks
    )
    weights = {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in named if worker.rank == 0}
    if worker.rank == 0:
        save_file(weights, path, metadata={"format": "pt"})


def free_pinned_memory(worker: Any) -> None:
    """A save stages the whole state in pinned host memory, which torch would keep for the life of the process."""
    import torch

    gc.collect()
    if torch.cuda.is_available():
        torch._C._host_emptyCache()


def write_missing_files(folder: str, files: dict[str, bytes]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not Path(folder, name).exists():
            Path(folder, name).write_bytes(content)
