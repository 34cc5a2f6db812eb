"""NeMo RL's own configuration, made from our settings."""

import math
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError
from delta_world.core.settings import Settings
from delta_world.engines.nemo.overrides import Tree, apply_overrides
from delta_world.engines.vllm.options import compilation_config

_LENGTH_MULTIPLE = 64


def nemo_config(settings: Settings) -> Tree:
    """What NeMo RL's `setup()` is given, short of the model's local folder."""
    nemo, logs = settings.nemo, Path(tempfile.gettempdir(), "delta-world-nemo")
    if nemo.placement == "own_gpu" and nemo.trainer_nodes > 1:
        raise UserError("nemo.placement=own_gpu is for one machine. With more nemo.trainer_nodes, use own_node.")
    config = {
        "policy": _policy(settings),
        "cluster": {
            "num_nodes": nemo.trainer_nodes + (nemo.sampler_nodes if nemo.placement == "own_node" else 0),
            "gpus_per_node": nemo.gpus * (2 if nemo.placement == "own_gpu" else 1),
            # With segments, setup() first gives the trainer the nodes that are marked as its own.
            "segment_size": 1 if nemo.placement == "own_node" else None,
        },
        "logger": {
            "log_dir": str(logs),
            **{f"{backend}_enabled": False for backend in ("wandb", "tensorboard", "mlflow", "swanlab")},
            "wandb": {},
            "monitor_gpus": False,
            "gpu_monitoring": {"collection_interval": 10, "flush_interval": 10},
            "num_val_samples_to_print": 0,
        },
        **_unused_loop(settings, logs),
    }
    config = apply_overrides(config, nemo)
    _check_micro_batches(config["policy"])
    return config


def length_multiple(policy: Tree) -> int:
    return math.lcm(policy["dynamic_batching"]["sequence_length_round"], policy["make_sequence_length_divisible_by"])


def rows_multiple(policy: Tree, replicas: int, batch_size_key: str) -> int:
    """A worker with fixed micro-batches drops the rows that do not fill one."""
    by_tokens = policy["dynamic_batching"]["enabled"] or policy["sequence_packing"]["enabled"]
    return replicas * (1 if by_tokens else policy[batch_size_key])


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _check_micro_batches(policy: Tree) -> None:
    """NeMo RL would fail only when the first long episode comes."""
    longest = round_up(policy["max_total_sequence_length"], policy["dynamic_batching"]["sequence_length_round"])
    for way, budget in product(("dynamic_batching", "sequence_packing"), ("train_mb_tokens", "logprob_mb_tokens")):
        if policy[way]["enabled"] and (tokens := policy[way][budget]) < longest:
            raise UserError(
                f"nemo.policy.{way}.{budget} is {tokens}, less than the longest episode's {longest} tokens."
            )


def _policy(settings: Settings) -> Tree:
    # No micro-batch may be smaller than the longest episode.
    tokens = max(settings.engine.micro_batch_tokens, round_up(settings.agent.context_tokens, _LENGTH_MULTIPLE))
    budgets = {"train_mb_tokens": tokens, "logprob_mb_tokens": 2 * tokens}
    rollouts = settings.train.prompts * settings.train.rollouts
    packs = settings.nemo.policy.get("sequence_packing") or {}
    packed = isinstance(packs, dict) and packs.get("enabled") is True
    return {
        "model_name": settings.model.name,
        "tokenizer": {"name": settings.model.name, "chat_template_kwargs": {"enable_thinking": False}},
        "hf_config_overrides": {},
        "precision": settings.engine.precision,
        "max_total_sequence_length": settings.agent.context_tokens,
        "make_sequence_length_divisible_by": 1,
        # Each update gives its own size. Megatron only asserts, as it starts, that this one divides among the GPUs.
        "train_global_batch_size": round_up(rollouts, settings.nemo.gpus * settings.nemo.trainer_nodes),
        "train_micro_batch_size": 1,
        "logprob_batch_size": 1,
        # Chunks need the logits left in bfloat16, and the temperature would then be applied in bfloat16 too.
        "logprob_chunk_size": None,
        "max_grad_norm": settings.optimizer.max_grad_norm,
        "offload_optimizer_for_logprob": False,
        "dynamic_batching": {"enabled": not packed, **budgets, "sequence_length_round": _LENGTH_MULTIPLE},
        "sequence_packing": {"enabled": False, **budgets, "algorithm": "modified_first_fit_decreasing"},
        "dtensor_cfg": {"enabled": False},
        "draft": {"enabled": False},
        "megatron_cfg": _megatron(settings),
        "generation": _generation(settings),
    }


def _megatron(settings: Settings) -> Tree:
    optimizer, half = settings.optimizer, settings.engine.precision == "bfloat16"
    splits = ("tensor_model", "pipeline_model", "context", "expert_tensor", "expert_model")
    return {
        "enabled": True,
        "env_vars": {"TRITON_CACHE_AUTOTUNING": "1"},  # Tuning Mamba's kernels takes minutes, so keep the results.
        **{f"{split}_parallel_size": 1 for split in splits},
        "num_layers_in_first_pipeline_stage": None,
        "num_layers_in_last_pipeline_stage": None,
        "sequence_parallel": False,
        "pipeline_dtype": settings.engine.precision,
        "activation_checkpointing": settings.engine.gradient_checkpointing,
        "empty_unused_memory_level": 1,
        "defer_fp32_logits": False,
        "apply_rope_fusion": False,  # Nemotron has no RoPE, and Qwen3.5's cannot be fused.
        # A hybrid's default is flash attention, which has no float32.
        **({} if half else {"attention_backend": "auto"}),
        "bias_activation_fusion": False,  # Megatron has none for Nemotron's squared ReLU.
        "gradient_accumulation_fusion": False,
        "use_fused_weighted_squared_relu": False,
        "mtp_num_layers": 0,
        # NeMo RL reads these even when the model has no experts.
        "freeze_moe_router": True,
        "moe_router_dtype": "fp64",
        "moe_router_load_balancing_type": "none",
        "moe_router_bias_update_rate": 0.0,
        "moe_token_dispatcher_type": "alltoall",
        "moe_permute_fusion": True,
        "moe_shared_expert_overlap": False,
        "moe_enable_deepep": False,
        "moe_per_layer_logging": False,
        "optimizer": {
            "optimizer": "adam",
            "lr": settings.train.learning_rate,
            "min_lr": 0.0,
            "weight_decay": optimizer.weight_decay,
            "adam_beta1": optimizer.beta1,
            "adam_beta2": optimizer.beta2,
            "adam_eps": optimizer.eps,
            "sgd_momentum": 0.0,
            "clip_grad": optimizer.max_grad_norm,
            "bf16": half,
            "fp16": False,
            "params_dtype": "float32",
            "use_distributed_optimizer": True,
            "use_precision_aware_optimizer": half,
            "optimizer_cpu_offload": False,
            "optimizer_offload_fraction": 0.0,
        },
        # The engine sets the rate before each update, so this schedule only has to keep out of the way.
        "scheduler": {
            "lr_decay_style": "constant",
            "lr_warmup_iters": 0,
            "lr_warmup_init": 0.0,
            "weight_decay_incr_style": "constant",
            "start_weight_decay": optimizer.weight_decay,
            "end_weight_decay": optimizer.weight_decay,
            "override_opt_param_scheduler": True,  # Or a checkpoint of a run of another length is rejected.
        },
        "distributed_data_parallel_config": {
            "grad_reduce_in_fp32": True,  # An update sums dozens of micro-batches, and ECHO's term is small.
            "overlap_grad_reduce": False,
            "overlap_param_gather": False,
            "use_custom_fsdp": False,
            "data_parallel_sharding_strategy": "optim_grads_params",
        },
    }


def _generation(settings: Settings) -> Tree:
    nemo, sampler = settings.nemo, settings.sampler
    options: dict[str, Any] = {
        "enable_chunked_prefill": True,
        "max_num_batched_tokens": sampler.prefill_chunk,
        # Each sequence holds a Mamba state, and vLLM's default of 1,024 of them does not fit.
        "max_num_seqs": min(settings.engine.sample_batch_size, sampler.prefill_chunk),
        "mamba_ssm_cache_dtype": "float32",
    }
    if compilation := compilation_config(settings):
        options["compilation_config"] = compilation
    colocated = nemo.placement == "colocated"
    return {
        "backend": "vllm",
        "temperature": settings.agent.temperature,
        "top_p": 1.0,
        "top_k": None,
        "max_new_tokens": settings.agent.max_new_tokens,
        "stop_token_ids": [],  # NeMo RL requires the key, but each request brings its own.
        "stop_strings": None,
        "colocated": {
            "enabled": colocated,
            "resources": {
                "gpus_per_node": None if colocated else nemo.gpus,
                "num_nodes": nemo.sampler_nodes if nemo.placement == "own_node" else None,
            },
        },
        "vllm_cfg": {
            "async_engine": True,
            "enforce_eager": sampler.eager,
            "enable_prefix_caching": sampler.prefix_caching,
            "precision": settings.engine.precision,
            "kv_cache_dtype": "auto",
            "max_model_len": settings.agent.context_tokens,
            "gpu_memory_utilization": 0.5,  # The rest holds a 4B trainer, which then need not be offloaded.
            **{f"{split}_parallel_size": 1 for split in ("tensor", "pipeline", "expert")},
            "skip_tokenizer_init": True,
            "env_vars": {"VLLM_NO_USAGE_STATS": "1", "TRITON_CACHE_AUTOTUNING": "1"},
        },
        "vllm_kwargs": options,
    }


def _unused_loop(settings: Settings, logs: Path) -> Tree:
    """`setup()` wants the sections of NeMo RL's own loop, which never runs. They say what ours does, where they can."""
    train = settings.train
    return {
        "grpo": {
            "seed": settings.seed % 2**32,
            "num_prompts_per_step": train.prompts,
            "num_generations_per_prompt": train.rollouts,
            "max_num_steps": max(train.steps, 1),
            "max_num_epochs": 1,
            "max_rollout_turns": settings.agent.max_turns,
            "normalize_rewards": False,
            "use_leave_one_out_baseline": False,
            "use_dynamic_sampling": False,
            "batch_multiplier": 1,
            "overlong_filtering": False,
            "seq_logprob_error_threshold": None,
            "reward_shaping": {"enabled": False},
            "reward_scaling": {"enabled": False},
            "val_period": 0,
            "val_at_start": False,
            "val_at_end": False,
            "val_batch_size": None,
            "max_val_samples": None,
        },
        "loss_fn": {
            "ratio_clip_min": train.clip,
            "ratio_clip_max": train.clip,
            "token_level_loss": False,
            "reference_policy_kl_penalty": train.kl_beta if settings.arm == "grpo-kl" else 0.0,
        },
        "checkpointing": {
            "enabled": False,
            "checkpoint_dir": str(logs / "no-checkpoints"),
            "save_period": train.checkpoint_every,
            "keep_top_k": 2,
            "metric_name": None,
            "higher_is_better": True,
            "save_optimizer": True,
        },
        "data": {
            "max_input_seq_length": settings.agent.context_tokens,
            "shuffle": False,
            "num_workers": 0,
            "use_multiple_dataloader": False,
            "train": {},
        },
        "env": {},
    }
