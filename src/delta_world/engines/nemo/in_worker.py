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


def reset_optimizer(worker: Any) -> None:
    """Adam makes its moments and master weights anew at its next step."""
    for part in getattr(worker.optimizer, "chained_optimizers", [worker.optimizer]):
        for adam in (part.optimizer, *getattr(part.optimizer, "sub_optimizers", ())):
            adam.state.clear()
            for group in adam.param_groups:
                group.pop("step", None)


def load_weights(worker: Any, folder: str, betas: tuple[float, float]) -> None:
    """Start again from a Hugging Face model."""
    reset_optimizer(worker)
    worker.megatron_bridge.load_hf_weights([worker.model], folder)
    worker.optimizer.reload_model_params()
    for group in worker.optimizer.param_groups:
        group["betas"] = betas
    worker.reference_state_dict = None


def load_checkpoint(worker: Any, weights_path: str, optimizer_path: str | None) -> None:
    """What the worker does with a checkpoint as it starts. Its own method of this name is not implemented."""
    from megatron.bridge.training import checkpointing

    reset_optimizer(worker)
    state = worker.mcore_state
    options = state.cfg.checkpoint
    options.load, options.load_optim = weights_path, optimizer_path is not None
    # With a pretrained model named, it would fall back on that in silence.
    options.pretrained_checkpoint, options.finetune = None, False
    checkpointing.load_checkpoint(
        state, [worker.model], worker.optimizer, worker.scheduler, checkpointing_context=worker.checkpointing_context
    )


def keep_reference(worker: Any) -> None:
    """Make the present weights the reference model, which the worker keeps on the host and swaps in to score."""
    weights = worker.model.state_dict()
    worker.reference_state_dict = {
        name: item.detach().to("cpu", copy=True) if hasattr(item, "detach") else item for name, item in weights.items()
    }


def gpu_memory(worker: Any) -> tuple[int, int]:
    """Free and total bytes."""
    import torch

    return torch.cuda.mem_get_info()


def freeze_heap(worker: Any) -> None:
    """NeMo RL collects garbage at every hand-over, and would walk all that its imports made each time."""
    gc.collect()
    gc.freeze()


def take_sampling_options(worker: Any) -> None:
    """NeMo RL's requests carry only stop strings. Ours put vLLM's own sampling options in their place."""
    from vllm.sampling_params import RequestOutputKind

    # Without `ignore_eos`, vLLM adds the stop tokens of the model's generation_config.json to ours.
    def build(*, stop_strings: dict[str, Any], **_: Any) -> Any:
        return worker.SamplingParams(
            **stop_strings, logprobs=0, ignore_eos=True, output_kind=RequestOutputKind.FINAL_ONLY
        )

    worker._merge_stop_strings = lambda given: given[0]
    worker._build_sampling_params = build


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
