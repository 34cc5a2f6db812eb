"""With this folder on PYTHONPATH, NeMo RL 0.7 runs on a CPU: its two GPU worker classes are replaced, and nothing else.

DELTA_WORLD_STAND_IN_GPUS   how many GPUs this machine claims to have (default 1)
DELTA_WORLD_STAND_IN_CALLS  a file that gets a JSON line for each call to a worker, with its host.
                            The lines also go to the workers' log. See `stand_in_calls` for faults.
"""

import importlib
import importlib.machinery
import os
import sys

os.environ.setdefault("NEMO_RL_PY_EXECUTABLES_SYSTEM", "1")
os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
# Two busy cores take longer to start a worker than Ray allows.
os.environ.setdefault("RAY_worker_register_timeout_seconds", "900")
os.environ.setdefault("RAY_enable_worker_prestart", "0")
os.environ.setdefault("RAY_prestart_worker_first_driver", "0")
os.environ.setdefault("RAY_health_check_failure_threshold", "100")


def _lend(module, name, source):
    vars(module).pop(name, None)

    def find(wanted):
        if wanted != name:
            raise AttributeError(wanted)
        return getattr(importlib.import_module(source), name)

    module.__getattr__ = find


def _trainer(module, _run):
    _lend(module, "MegatronPolicyWorker", "stand_in_trainer")


def _sampler(module, run):
    run(module)
    _lend(module.vllm_worker_async, "VllmAsyncGenerationWorker", "stand_in_sampler")


def _gpus(module, run):
    run(module)
    module.count_gpus = lambda: int(os.environ.get("DELTA_WORLD_STAND_IN_GPUS", "1"))


_CHANGES = {
    "nemo_rl.models.policy.workers.megatron_policy_worker": _trainer,
    "nemo_rl.models.generation.vllm": _sampler,
    "delta_world.engines.nemo.nodes": _gpus,
}


class _Finder:
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _CHANGES[name](module, run)
        return spec


sys.meta_path.insert(0, _Finder())
