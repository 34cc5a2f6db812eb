"""The checks that load no weights: versions, the sampler's settings, GPUs, memory and disk."""

import platform
import re
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil
import torch

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines.local.network import pick_device
from delta_world.engines.model_outline import transformers_fault
from delta_world.engines.model_shape import Shape, read_shape
from delta_world.engines.nemo import require_nemo, sampler_python
from delta_world.engines.nemo.config import nemo_config
from delta_world.engines.nemo.overrides import sampler_overrides
from delta_world.engines.vllm.options import (
    check_sampler_settings,
    find_vllm,
    graphs_in_use,
    has_safe_full_graphs,
    vllm_version,
)
from delta_world.environment import families_of
from delta_world.preflight.doctor import GIB, Check, size
from delta_world.preflight.estimate import sampler_bytes, trainer_bytes, trainer_weight_bytes, weight_bytes
from delta_world.training import schedule
from delta_world.training.checks import find_start_model

_NEMO_RELEASE = "0.7"
_SHARED_MEMORY = Path("/dev/shm")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_DRIVER_FILE = Path("/proc/driver/nvidia/version")
_OLDEST_DRIVER = {"12": 525, "13": 580}
_NEMO_RAM_BYTES = 28
"""For each parameter, by estimate: a save stages the whole state in RAM, beside the offloaded optimizer."""
_SLEEP_RAM_MODELS = 3
"""Copies of the weights in RAM at once, by estimate: the sleeping sampler's, the trainer's, and an export's."""
_STATE_BYTES = {"local": 12, "nemo": 14}
"""For each parameter: float32 weights and two moments, and Megatron's bfloat16 copy besides."""
_MODEL_BYTES = {"local": 4, "nemo": 2}
_OTHER_BYTES = 16 * 2**20
"""The report, the metrics and the tokenizers."""
_TOKEN_BYTES = 16
"""For each token of a stored rollout: its id, role, two log-probabilities and text, compressed."""


def checks(settings: Settings, out: Path) -> Iterator[Check]:
    check_sampler_settings(settings)
    if settings.engine.name == "nemo":
        require_nemo()
    skip = settings.doctor.skip
    if "versions" not in skip:
        yield _check_versions(settings, out)
    if settings.engine.name == "nemo" or settings.sampler.server:
        yield _check_sampler(settings)
    shape = None if {"gpus", "memory", "disk"} <= set(skip) else read_shape(find_model(settings, out) or "tiny")
    if "gpus" not in skip:
        yield _check_gpus(settings, shape)
    if "memory" not in skip:
        yield _check_memory(settings, shape.parameters if shape else 0)
    if "disk" not in skip:
        yield _check_disk(settings, out, shape)


def setup(settings: Settings) -> Record:
    """All that a rehearsal's outcome depends on and that can change when a run resumes."""
    engine = settings.model_dump(mode="json", include={"engine", "sampler", "nemo"})
    return {**engine, "versions": _versions(settings), "gpus": [name for name, _ in _gpus()]}


def _versions(settings: Settings) -> dict[str, str]:
    packages = ["torch", "transformers", *(["nemo-rl", "ray"] if settings.engine.name == "nemo" else [])]
    packages += ["peft"] if settings.model.lora_rank else []
    versions = {"Python": platform.python_version(), **{package: _version(package) for package in packages}}
    if settings.engine.name == "nemo" and (vllm := find_vllm(sampler_python())):
        return versions | {"vLLM": f"{vllm.version}{'' if vllm.full_graphs_safe else ' (unrepaired)'}"}
    return versions | ({"vLLM": vllm_version(settings.sampler.python)} if settings.sampler.python else {})


def _version(package: str) -> str:
    installed = next(iter(metadata.distributions(name=package)), None)
    return installed.version if installed else "from source"


def _check_versions(settings: Settings, out: Path) -> Check:
    versions = _versions(settings)
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    if settings.engine.name != "nemo" and (fault := transformers_fault(find_model(settings, out))):
        return Check("versions", "failed", f"{listed}; {fault}")
    nemo = versions.get("nemo-rl", "from source")
    if not nemo.startswith((f"{_NEMO_RELEASE}.", "from source")):
        return Check("versions", "warning", f"{listed}; the nemo engine is written for NeMo RL {_NEMO_RELEASE}")
    return Check("versions", "ok", listed)


def _check_sampler(settings: Settings) -> Check:
    sampler = settings.sampler
    if settings.engine.name == "nemo" and (overrides := sampler_overrides(settings)):
        advice = (
            "CUDA graphs and prefix caching can corrupt rollouts, and `delta-world diagnose` tests only our settings"
        )
        return Check("sampler", "warning", f"{', '.join(overrides)} wins over the sampler settings. {advice}")
    graphs = graphs_in_use(settings)
    caching = f"with prefix caching {'on' if sampler.prefix_caching else 'off'}"
    found = f"vLLM is eager, {caching}" if sampler.eager else f"vLLM has CUDA graphs {graphs}, {caching}"
    if graphs not in ("off", "piecewise") and not has_safe_full_graphs(settings):
        return Check("sampler", "warning", f"{found}. This vLLM corrupts a hybrid model's rollouts in that mode")
    if graphs not in ("off", sampler.graphs):
        return Check("sampler", "ok", f"{found}, since full graphs could corrupt rollouts here")
    return Check("sampler", "ok", found)


def _gpus() -> list[tuple[str, int]]:
    """The name and memory of each GPU. Asking takes none of that memory."""
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
    return [(gpu.name, gpu.total_memory) for gpu in found]


def _driver_fault() -> str | None:
    """PyTorch sees no GPU through a driver that is older than its CUDA."""
    cuda = (torch.version.cuda or "").partition(".")[0]
    driver = re.search(r"\s(\d{3})\.[\d.]+\s", _DRIVER_FILE.read_text()) if _DRIVER_FILE.exists() else None
    if driver is None or int(driver[1]) >= _OLDEST_DRIVER.get(cuda, 0):
        return None
    return (
        f"PyTorch is built for CUDA {cuda}, which needs NVIDIA's driver {_OLDEST_DRIVER[cuda]} or later, and this"
        f" machine has {driver[0].strip()}, so it sees no GPU. Upgrade the driver"
    )


def _check_gpus(settings: Settings, shape: Shape | None) -> Check:
    gpus = _gpus()
    listed = ", ".join(f"{name} ({size(memory)})" for name, memory in gpus)
    wants_gpu = not settings.nemo.ray_address if settings.engine.name == "nemo" else settings.engine.device != "cpu"
    if not gpus and wants_gpu and (fault := _driver_fault()):
        falls_back = (settings.engine.name, settings.engine.device) == ("local", "auto")
        return Check("gpus", "warning" if falls_back else "failed", fault)
    if settings.engine.name == "nemo":
        if settings.nemo.ray_address:
            return Check("gpus", "ok", f"{listed or 'none'} here; the workers take theirs from the Ray cluster")
        if len(gpus) < (wanted := nemo_config(settings)["cluster"]["gpus_per_node"]):
            return Check("gpus", "failed", f"the nemo engine needs {wanted} GPU(s) here, and PyTorch sees {len(gpus)}")
        return Check("gpus", "ok", listed)
    device = pick_device(settings.engine.device)
    if settings.sampler.gpu is not None and settings.sampler.gpu >= len(gpus):
        return Check("gpus", "failed", f"sampler.gpu is {settings.sampler.gpu}, but PyTorch sees {len(gpus)} GPU(s)")
    if device.type == "cpu":
        return Check("gpus", "ok", f"{listed or 'none'}; the model is on the CPU")
    return (shape and _check_fit(settings, shape, gpus, device.index or 0)) or Check("gpus", "ok", listed)


def _check_fit(settings: Settings, shape: Shape, gpus: list[tuple[str, int]], index: int) -> Check | None:
    """What is certain not to fit fails. The rest is an estimate, which the rehearsal puts to the test."""
    sampler, (name, memory) = settings.sampler, gpus[index]
    if (needed := trainer_weight_bytes(settings, shape)) > memory:
        advice = "" if settings.model.lora_rank else ". --preset gpu trains a LoRA adapter, which takes far less"
        found = f"the model and its optimizer take {size(needed)}, and {name} has {size(memory)}"
        return Check("gpus", "failed", found + advice)
    if sampler.python:
        sampler_index = index if sampler.gpu is None else sampler.gpu
        share = sampler.gpu_memory * gpus[sampler_index][1]
        if (needed := sampler_bytes(settings, shape)) > share:
            found = f"vLLM needs about {size(needed)}, and sampler.gpu_memory gives it {size(share)}"
            return Check("gpus", "warning", found)
        memory -= int(share) if sampler_index == index and not sampler.sleep else 0
    if (needed := trainer_bytes(settings, shape)) > memory:
        return Check("gpus", "warning", f"an update may take {size(needed)}, and {name} has {size(memory)} for it")
    return None


def _check_memory(settings: Settings, parameters: int) -> Check:
    """Shared memory holds Ray's objects and NCCL's and vLLM's queues. A container gets 64 MiB of it unless it asks."""
    nemo, ram = settings.engine.name == "nemo", _ram()
    free = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0
    found = f"{size(ram)} of RAM, and {size(free)} of shared memory free"
    advice = f"Give the container more: --shm-size in Docker, or a memory volume at {_SHARED_MEMORY}"
    if nemo and free < 8 * GIB:
        return Check("memory", "failed" if free < GIB else "warning", f"{found}, where Ray wants 8 GiB. {advice}")
    if nemo and ram < (needed := _NEMO_RAM_BYTES * parameters):
        return Check("memory", "warning", f"{found}; saving this model can take {size(needed)} of RAM")
    if settings.sampler.sleeps and ram < (needed := _SLEEP_RAM_MODELS * weight_bytes(settings) * parameters):
        return Check("memory", "warning", f"{found}; with sampler.sleep, this model can take {size(needed)} of RAM")
    if settings.sampler.python and free < GIB:
        return Check("memory", "warning", f"{found}, where vLLM may want 1 GiB. {advice}")
    return Check("memory", "ok", found)


def _ram() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdigit() else total


def find_model(settings: Settings, out: Path) -> str | Path | None:
    """The SFT checkpoint, or else its base model. `None` for a tiny one that does not exist yet."""
    if RunFolder(out).start.exists():
        return RunFolder(out).start
    if settings.train.start:
        return find_start_model(settings.train.start)
    return None if settings.model.name == "tiny" else settings.model.name


def nearest_folder(path: Path) -> Path:
    """`path`, or the folder that it would be made in."""
    found = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not found.is_dir():
        raise UserError(f"{found} is a file. A run needs a new or empty folder.")
    return found


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def needed_bytes(settings: Settings, shape: Shape) -> int:
    """The most that the run's folder holds at any moment, if every episode fills its context."""
    train, steps = settings.train, range(1, settings.train.steps + 1)
    evaluated = sum(schedule.evaluates(settings, step) for step in steps)
    episodes = train.steps * train.prompts * train.rollouts
    if settings.eval.enabled:
        episodes += (evaluated + 1) * len(families_of(settings)) * settings.eval.per_family * settings.eval.samples
    # A new checkpoint is whole before the oldest goes. The warm start keeps one, and the rehearsal writes one.
    states = max(
        min(3, sum(schedule.checkpoints(settings, step) for step in steps)) if train.save else 0,
        0 if train.start else 2,
        0 if "rehearsal" in settings.doctor.skip else 1,
    )
    models = sum(schedule.exports(settings, step) for step in steps) + 2 if train.save else 0
    state, model = (shape.parameters * each[settings.engine.name] for each in (_STATE_BYTES, _MODEL_BYTES))
    if adapter := settings.model.lora_rank * shape.adapter:
        state = adapter * _STATE_BYTES["local"]
        model = adapter * _MODEL_BYTES["local"] + shape.parameters * weight_bytes(settings)
    return _OTHER_BYTES + states * state + models * model + episodes * settings.agent.context_tokens * _TOKEN_BYTES


def _check_disk(settings: Settings, out: Path, shape: Shape | None) -> Check:
    free = shutil.disk_usage(nearest_folder(out)).free
    if shape is None:
        return Check("disk", "warning", f"{size(free)} free, but the model's size is not known")
    written = folder_bytes(out) if RunFolder(out).settings.exists() else 0
    needed = max(0, needed_bytes(settings, shape) - written)
    if needed > free:
        advice = "Free some, name another folder, or keep fewer models by raising eval.every"
        return Check("disk", "failed", f"the run needs up to {size(needed)} in {out}, which has {size(free)}. {advice}")
    return Check("disk", "ok", f"the run needs up to {size(needed)}, and {size(free)} is free")
