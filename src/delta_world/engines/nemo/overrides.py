"""Apply the user's `nemo.*` overrides to our configuration, and reject those that would silently do harm."""

import copy
import difflib
import json
import logging
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from delta_world.core.errors import UserError
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import NemoSettings

Tree = dict[str, Any]

_log = logging.getLogger(__name__)

_FILTERED = (
    "NeMo RL then zeroes the log-probabilities outside the policy's own tokens, which ECHO's term and the metrics need"
)
_OTHER_TERM = "it adds to the loss a term that no arm asked for and no metric shows"
_UNUSED = "Delta World runs its own loop and its own loss, so it would have no effect"
_POLICY, _MEGATRON, _GENERATION = "policy", "policy.megatron_cfg", "policy.generation"


def _ours(setting: str) -> str:
    return f"the run goes by {setting}, so set that"


# The first pattern that matches gives the reason.
_REFUSED = {
    f"{_GENERATION}.top_[pk]": _FILTERED,
    f"{_GENERATION}.temperature": _ours("agent.temperature"),
    f"{_GENERATION}.max_new_tokens": _ours("agent.max_new_tokens"),
    f"{_GENERATION}.stop_*": "a turn ends at the chat template's own token, and any other end would count as cut off",
    f"{_GENERATION}.backend": "the engine drives vLLM only",
    f"{_GENERATION}.vllm_cfg.async_engine": "episodes are sampled one by one, which needs vLLM's asynchronous engine",
    f"{_GENERATION}.vllm_cfg.max_model_len": _ours("agent.context_tokens"),
    f"{_GENERATION}.vllm_cfg.kv_cache_dtype": "an FP8 cache needs scales that only NeMo RL's own loop measures",
    f"{_GENERATION}.vllm_kwargs.logprobs_mode": "the guard compares log-probabilities at the sampling temperature",
    f"{_GENERATION}.vllm_kwargs.logits_processors": "the sampler would not draw from the policy that is trained",
    f"{_GENERATION}.vllm_kwargs.hf_overrides*": "NeMo RL overwrites it",
    f"{_POLICY}.model_name": _ours("model.name or train.start"),
    f"{_POLICY}.pretrained_checkpoint*": "training starts from the SFT checkpoint, which is train.start",
    f"{_POLICY}.tokenizer.*": "episodes are written with the model's own tokenizer and template, without thinking",
    f"{_POLICY}.hf_config_overrides*": "an export would not have it. Change config.json in a copy of the model",
    f"{_POLICY}.max_total_sequence_length": _ours("agent.context_tokens"),
    f"{_POLICY}.train_global_batch_size": _ours("train.prompts and train.rollouts"),
    f"{_POLICY}.max_grad_norm": _ours("optimizer.max_grad_norm"),
    f"{_POLICY}.optimizer*": _ours("train.learning_rate and optimizer.*"),
    f"{_POLICY}.scheduler*": _ours("train.learning_rate, train.warmup_steps and train.cooldown_steps"),
    f"{_POLICY}.dtensor_cfg.*": "the engine drives Megatron only",
    f"{_POLICY}.draft.enabled": _OTHER_TERM,
    f"{_POLICY}.router_replay.enabled": "rollouts do not record the sampler's choice of experts",
    f"{_MEGATRON}.enabled": "the engine drives Megatron only",
    f"{_MEGATRON}.peft.enabled": "the adapters would outlive the rehearsal and the warm start, which share the workers",
    f"{_MEGATRON}.mtp_num_layers": _OTHER_TERM,
    f"{_MEGATRON}.moe_router_load_balancing_type": _OTHER_TERM,
    f"{_MEGATRON}.use_linear_ce_fusion_loss": "the temperature would divide log-probabilities and not logits",
    f"{_MEGATRON}.*weight_decay*": _ours("optimizer.weight_decay"),
    f"{_MEGATRON}.optimizer.*lr": _ours("train.learning_rate"),
    f"{_MEGATRON}.scheduler.*": _ours("train.learning_rate, train.warmup_steps and train.cooldown_steps"),
    f"{_MEGATRON}.*.overlap_param_gather": "a weight transfer or an export could read weights from before the update",
    "loss_fn.ratio_clip_*": _ours("train.clip"),
    "loss_fn.reference_policy_kl_*": _ours("arm=grpo-kl and train.kl_beta"),
    "grpo.num_prompts_per_step": _ours("train.prompts"),
    "grpo.num_generations_per_prompt": _ours("train.rollouts"),
    "grpo.max_num_steps": _ours("train.steps"),
    "grpo.seed": _ours("seed"),
    "grpo.seq_logprob_error_threshold": "the guard masks corrupt rollouts, and keeps them out of the baseline too",
    "checkpointing.*": "the run keeps its own checkpoints, by train.checkpoint_every and eval.every",
    **dict.fromkeys(("loss_fn.*", "grpo.*", "data.*", "env.*"), _UNUSED),
}
_KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
}
OPTIONAL = {
    _POLICY: "refit_buffer_size_gb",
    _MEGATRON: "attention_backend clear_memory_caches_before_refit cuda_graph_impl force_reconvert_from_hf"
    " hybridep_num_ranks_per_nvlink_domain hybridep_use_mnnvl layernorm_epsilon moe_flex_dispatcher_backend"
    " moe_grouped_gemm moe_hybridep_num_sms moe_router_group_topk moe_router_num_groups recompute_granularity"
    " recompute_modules transformer_impl",
    f"{_MEGATRON}.fp8_cfg": "enabled force_clear_fp8_caches fp8 fp8_param fp8_recipe",
    _GENERATION: "port_range_high port_range_low",
    f"{_GENERATION}.vllm_cfg": "enable_vllm_metrics_logger load_format use_tqdm vllm_metrics_logger_interval",
}
"""What NeMo RL's workers read if it is there, and our configuration leaves out."""
_CHECKED_BY_OTHERS = ("*.env_vars.*", f"{_GENERATION}.vllm_kwargs.*", f"{_MEGATRON}.optimizer.*")
"""vLLM and Megatron's optimizer fail on a name that they do not know."""
_SAMPLER_KEYS = ("enforce_eager", "enable_prefix_caching", "max_num_batched_tokens", "compilation_config")


def apply_overrides(config: Tree, nemo: NemoSettings) -> Tree:
    """An override that repeats our own value changes nothing, so a dry run's output can be given back as settings."""
    merged = copy.deepcopy(config)
    for section in config:
        for path, value in _leaves(getattr(nemo, section), (section,)):
            _override(merged, path, value)
    return merged


def sampler_overrides(settings: Settings) -> list[str]:
    """The overrides that win over the `sampler` settings."""
    paths = (path for path, _ in _leaves(settings.nemo.policy, ("nemo", "policy")))
    return [".".join(path) for path in paths if set(path) & set(_SAMPLER_KEYS)]


def _leaves(tree: Tree, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _override(config: Tree, path: tuple[str, ...], value: Any) -> None:
    key, branch = ".".join(path), config
    for name in path[:-1]:
        branch = branch.setdefault(name, {})
        if not isinstance(branch, dict):
            raise UserError(f"There is no setting named nemo.{key}: {name} is one value, not a group.")
    name = path[-1]
    if isinstance(branch.get(name), dict):
        raise UserError(f"nemo.{key} is a group of NeMo RL's settings, and cannot be {json.dumps(value)}.")
    if name in branch and branch[name] == value:
        return
    reason = next((reason for pattern, reason in _REFUSED.items() if fnmatchcase(key, pattern)), None)
    # A switch that we leave out is off.
    if reason and (name in branch or key.startswith(("grpo.", "loss_fn.")) or value not in (None, False)):
        raise UserError(f"nemo.{key} cannot be {json.dumps(value)}: {reason}.")
    kinds, wording = _KINDS.get(type(branch.get(name)), (None, ""))
    if kinds and type(value) not in kinds:
        raise UserError(f"Bad value for nemo.{key}, {json.dumps(value)}: it should be {wording}.")
    known = [*branch, *OPTIONAL.get(".".join(path[:-1]), "").split()]
    if name not in known and not any(fnmatchcase(key, pattern) for pattern in _CHECKED_BY_OTHERS):
        _warn_unknown(key, *difflib.get_close_matches(name, known, n=1, cutoff=0.8))
    branch[name] = value


@cache
def _warn_unknown(key: str, nearest: str | None = None) -> None:
    hint = f" Did you mean {nearest}?" if nearest else ""
    _log.warning(f"Warning: nemo.{key} is passed on unchecked, and NeMo RL ignores a name that it does not know.{hint}")
