"""Estimates of a run's memory, time and cost: arithmetic on the model's shape, and measured figures scaled to it."""

import math
from typing import NamedTuple

from delta_world.algorithms import get_algorithm
from delta_world.core.errors import UserError
from delta_world.core.settings import Settings
from delta_world.engines import gpus_held
from delta_world.engines.model_shape import TINY, Shape, read_shape
from delta_world.environment import CATALOG, families_of
from delta_world.preflight.doctor import GIB, size
from delta_world.training import schedule
from delta_world.training.checks import find_start_model

# From docs/h200.md: the 4B shape on one H200, in bfloat16. Times are for one episode of 4,000 tokens.
_MEASURED_PARAMETERS = 3.97e9
_SAMPLING_S = {"eager": 76.2 / 64, "fast": 36.9 / 64}
_SCORING_S, _UPDATE_S = 5.5 / 64, 15.9 / 64
_START_S = 600
_ACTIVATION_BYTES = 36
"""For each token, block and unit of width: 4,096 more tokens in a micro-batch took 18 GiB more."""
_NEMO_BYTES = 18
"""For each parameter: the rest of that peak of 103 GiB."""

# From docs/training.md: the first run, whose step has 160 episodes.
_TINY_SAMPLING_S, _TINY_UPDATE_S, _TINY_START_S = 9.1 / 160, 2.6 / 160 / 2, 180

# Assumed.
_SOLVER_S = 1 / 16
"""One episode of `operations` that is not cached: a second of one core, on a machine with 16."""
_SMALL_GPU_SLOWDOWN = 5
"""An RTX 4090 has about a fifth of an H200's memory bandwidth, and a sixth of its bfloat16 arithmetic."""
_FLOAT32_SLOWDOWN = 8
_IN_PROCESS_SLOWDOWN = 5
"""PyTorch's sampler against an eager vLLM."""
_WORKING_BYTES = GIB
"""A CUDA context, and the chunk of logits with its gradient."""

_TRAINED_BYTES = 16
"""For each trained parameter, on the local engine: the weight, its gradient and AdamW's two moments."""


class _Pace(NamedTuple):
    """Seconds for one episode, and before the first step."""

    machine: str
    sampling: float
    scoring: float
    update: float
    start: float


def weight_bytes(settings: Settings) -> int:
    """For each parameter of a frozen or served model."""
    return 2 if settings.engine.precision == "bfloat16" and settings.engine.device != "cpu" else 4


def trainer_weight_bytes(settings: Settings, shape: Shape) -> int:
    """The weights and the optimizer's state, without which the trainer cannot take a step."""
    if rank := settings.model.lora_rank:
        return weight_bytes(settings) * shape.parameters + _TRAINED_BYTES * rank * shape.adapter
    each = _NEMO_BYTES if settings.engine.name == "nemo" else _TRAINED_BYTES
    reference = (2 if settings.engine.name == "nemo" else 4) if get_algorithm(settings).needs_reference else 0
    return (each + reference) * shape.parameters


def trainer_bytes(settings: Settings, shape: Shape) -> int:
    """At its peak, in an update on episodes that fill the context."""
    engine = settings.engine
    per_value = _ACTIVATION_BYTES * shape.blocks
    if engine.gradient_checkpointing:  # Each layer's input, and one layer's activations with their gradients.
        per_value = shape.blocks + 4 * _ACTIVATION_BYTES
    values = max(engine.micro_batch_tokens, settings.agent.context_tokens) * shape.width
    return trainer_weight_bytes(settings, shape) + values * per_value * weight_bytes(settings) // 2 + _WORKING_BYTES


def sampler_bytes(settings: Settings, shape: Shape) -> int:
    """The least that vLLM needs: the weights, and the cache of one episode that fills the context."""
    return weight_bytes(settings) * (shape.parameters + shape.cache * settings.agent.context_tokens) + _WORKING_BYTES


def estimate(settings: Settings) -> list[str]:
    """Lines for a person. Whatever cannot be estimated is left out, with the reason."""
    title = "Estimates, not measurements:"
    try:
        model = find_start_model(settings.train.start) if settings.train.start else settings.model.name
    except UserError:  # Another run may have still to make it.
        model = settings.model.name
    if (shape := read_shape(model)) is None:
        return [f"No estimates: the configuration of the model {model} could not be read."]
    if settings.engine.name == "local" and shape.parameters <= TINY.parameters:
        pace = _Pace("two CPU cores", _TINY_SAMPLING_S, 0, _TINY_UPDATE_S, _TINY_START_S)
        return [title, "memory  4 GB of RAM, with Spark", *_time_and_cost(settings, pace, gpus=0)]
    if settings.engine.name == "local" and settings.engine.device == "cpu":
        memory = f"memory  {size(trainer_bytes(settings, shape))} of RAM for the trainer"
        return [title, memory, "time    not known for a pretrained model on a CPU"]
    return [title, _gpu_memory(settings, shape), *_time_and_cost(settings, _gpu_pace(settings, shape), _gpus(settings))]


def _gpu_memory(settings: Settings, shape: Shape) -> str:
    line = f"memory  {size(trainer_bytes(settings, shape))} of GPU memory for the trainer"
    if settings.engine.name == "local" and not settings.sampler.server:
        return line
    in_turns = settings.nemo.placement == "colocated" if settings.engine.name == "nemo" else settings.sampler.sleeps
    return f"{line}, and at least {size(sampler_bytes(settings, shape))} for vLLM{', in turns' if in_turns else ''}"


def _gpu_pace(settings: Settings, shape: Shape) -> _Pace:
    """A run with LoRA is taken to be on a small GPU. Sampling is bound by the CPU, so a smaller model gains nothing."""
    sampler, scale = settings.sampler, shape.parameters / _MEASURED_PARAMETERS
    machine, slowdown = ("an RTX 4090", _SMALL_GPU_SLOWDOWN) if settings.model.lora_rank else ("an H200", 1)
    sampling = _SAMPLING_S["fast" if sampler.prefix_caching and not sampler.eager else "eager"]
    if settings.engine.name == "local" and not sampler.server:
        sampling = _SAMPLING_S["eager"] * _IN_PROCESS_SLOWDOWN
    compute = scale * slowdown * (_FLOAT32_SLOWDOWN if settings.engine.precision == "float32" else 1)
    return _Pace(machine, sampling * max(1, scale * slowdown), _SCORING_S * compute, _UPDATE_S * compute, _START_S)


def _gpus(settings: Settings) -> int:
    """On the machine that the run is meant for, which need not be this one."""
    if settings.engine.name == "nemo":
        return gpus_held(settings)
    return 2 if settings.sampler.url or (settings.sampler.python and settings.sampler.gpu) else 1


def _time_and_cost(settings: Settings, pace: _Pace, gpus: int) -> list[str]:
    train, families = settings.train, len(families_of(settings))
    scoring = pace.scoring * (1 + get_algorithm(settings).needs_reference)
    phases = pace.sampling, scoring + pace.update * train.updates_per_step
    overlapped = train.overlap * (1 - 1 / min(train.checkpoint_every, settings.guard.window))
    step = train.prompts * train.rollouts * (sum(phases) - overlapped * min(phases))
    if settings.guide.enabled and gpus:  # The tiny model's step was measured with the guide.
        step += _most_demonstrations(settings) * (_SOLVER_S + pace.update * train.updates_per_step)
    evaluated = 1 + math.ceil(train.steps / settings.eval.every) if settings.eval.enabled else 0
    evaluation = families * settings.eval.per_family * settings.eval.samples * (pace.sampling + pace.scoring)
    sft = 0 if train.start else families * settings.warm_start.per_family * settings.warm_start.epochs
    before = pace.start + (sft * pace.update if gpus else 0)  # The tiny model's start includes its SFT.
    total = before + train.steps * step + evaluated * evaluation
    parts = f"{train.steps} steps of {_duration(step)}, {evaluated} evaluations of {_duration(evaluation)}"
    time = f"time    {_duration(total)} on {pace.machine}: {parts}, and {_duration(before)} before them"
    cost, gpus = settings.cost, gpus if settings.cost.gpus is None else settings.cost.gpus
    if not gpus:
        return [time, "cost    none, with no GPU"]
    dollars = total / 3600 * gpus * cost.gpu_hour_price
    over = f"; the run stops at ${cost.max_dollars:g}" if cost.max_dollars and dollars > cost.max_dollars else ""
    return [time, f"cost    ${dollars:,.0f} for {gpus} GPU(s) at ${cost.gpu_hour_price:.2f} an hour{over}"]


def _most_demonstrations(settings: Settings) -> int:
    kinds = sum(len(CATALOG.FAMILIES[family].kinds) for family in families_of(settings))
    return min(kinds, schedule.most_guided_kinds(settings)) * settings.guide.demonstrations


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
