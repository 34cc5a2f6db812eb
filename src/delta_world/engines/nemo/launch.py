"""What NeMo RL's own launcher does before `setup()`."""

import copy
import logging
from typing import Any

import pydantic

from delta_world.core.errors import UserError
from delta_world.engines.nemo import IMAGE
from delta_world.engines.nemo.model_files import ModelFiles
from delta_world.engines.nemo.overrides import Tree


def import_grpo() -> Any:
    """Its modules turn on every library's logging as they are imported, which is undone."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    # Starting the trainer imports a library that sends the root logger to standard output, which `--json` owns.
    ours = logging.getLogger("delta_world")
    ours.handlers[:], ours.propagate = [logging.lastResort or logging.StreamHandler()], False
    try:
        import nemo_rl

        if not nemo_rl.__version__.startswith("0.7."):
            raise UserError(f"engine.name=nemo needs NeMo RL 0.7, and this is {nemo_rl.__version__}. Run in {IMAGE}.")
        from nemo_rl.algorithms import grpo
    except (ImportError, AssertionError) as error:  # It asserts the version of transformers.
        raise UserError(f"NeMo RL cannot be imported here: {str(error).rstrip('.')}. Run in {IMAGE}.") from error
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
    return grpo


def prepare(config: Tree, model: ModelFiles) -> tuple[Any, Any]:
    """The configuration and the tokenizer to give to `setup()`."""
    from nemo_rl.algorithms.grpo import MasterConfig
    from nemo_rl.models.generation import configure_generation_config

    try:
        master = MasterConfig(**copy.deepcopy(config))
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        # The parts of a place that begin with a capital are the names of NeMo RL's types.
        key = ".".join(part for part in map(str, detail["loc"]) if not part[0].isupper())
        raise UserError(f"NeMo RL rejects nemo.{key}: {detail['msg']}.") from None
    tokenizer = copy.deepcopy(model.tokenizer)
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token_id = tokenizer.eos_token_id or 0
    policy = master.policy
    policy["model_name"] = policy["tokenizer"]["name"] = str(model.folder)
    policy["megatron_cfg"]["env_vars"]["NRL_MEGATRON_CHECKPOINT_DIR"] = str(model.folder.with_name("megatron"))
    # The sampler gets this machine's environment wherever it runs, and copies the model's code into this cache.
    modules = {"HF_MODULES_CACHE": str(model.folder.with_name("modules"))}
    policy["generation"]["vllm_cfg"]["env_vars"] = modules | policy["generation"]["vllm_cfg"]["env_vars"]
    if _can_align(model.config, policy["generation"]):
        policy["generation"]["vllm_kwargs"].setdefault("mamba_cache_mode", "align")
    policy["generation"] = configure_generation_config(policy["generation"], tokenizer)
    return master, tokenizer


def _can_align(model: Any, generation: Tree) -> bool:
    """Whether vLLM can cache a hybrid's prefixes by ending each prefill chunk at the end of a block.

    Its default for NemotronH waits for the GPU in every Mamba layer, which costs all that the cache gains.
    A block is as many tokens as make a layer's keys and values the size of a Mamba state, and must fit in a chunk.
    """
    if model.model_type != "nemotron_h" or not generation["vllm_cfg"]["enable_prefix_caching"]:
        return False
    state_bytes = 4 * model.mamba_num_heads * model.mamba_head_dim * model.ssm_state_size
    token_bytes = 2 * 2 * model.num_key_value_heads * model.head_dim
    return bool(generation["vllm_kwargs"]["max_num_batched_tokens"] >= 2 * max(state_bytes / token_bytes, 16))
