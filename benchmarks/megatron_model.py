"""Nemotron 3 Nano 4B's shape in megatron-core, with random weights, and Megatron's optimizer over it."""

from functools import partial
from typing import Any

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.activations import squared_relu
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.fusions.fused_bias_dropout import get_bias_dropout_add
from megatron.core.models.hybrid import hybrid_block
from megatron.core.models.hybrid.hybrid_model import HybridModel
from megatron.core.optimizer import MegatronOptimizer, OptimizerConfig, get_megatron_optimizer
from megatron.core.ssm.mamba_layer import MambaLayer, MambaLayerSubmodules
from megatron.core.ssm.mamba_mixer import MambaMixer, MambaMixerSubmodules
from megatron.core.ssm.mlp_layer import MLPLayer
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.attention import SelfAttention, SelfAttentionSubmodules
from megatron.core.transformer.enums import AttnMaskType
from megatron.core.transformer.mlp import MLP, MLPSubmodules
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.spec_utils import ModuleSpec
from megatron.core.transformer.torch_norm import WrappedTorchNorm
from megatron.core.transformer.transformer_layer import TransformerLayer, TransformerLayerSubmodules
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from delta_world.core.settings import Settings

VOCABULARY = 131_072
_LAYERS = "M-M-M-MM-M-M*-M-M*-M-M-M*-M-M-MM*-MMM-M-M-"
_SHAPE = {
    "hidden_size": 3136,
    "ffn_hidden_size": 12_544,
    "num_attention_heads": 40,
    "num_query_groups": 8,
    "kv_channels": 128,
    "mamba_num_heads": 96,
    "mamba_head_dim": 80,
    "mamba_state_dim": 128,
    "mamba_num_groups": 8,
}


def build_model(settings: Settings) -> DistributedDataParallel:
    """bfloat16 weights on one GPU, with gradients accumulated in float32."""
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    tensor_parallel.model_parallel_cuda_manual_seed(settings.seed)
    config = TransformerConfig(
        **_SHAPE,
        num_layers=len(_LAYERS),
        is_hybrid_model=True,
        normalization="RMSNorm",
        activation_func=squared_relu,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        finalize_model_grads_func=finalize_model_grads,
    )
    hybrid_block.TENorm = WrappedTorchNorm  # The last norm is the one part that a spec cannot choose.
    network = HybridModel(config, _stack(), VOCABULARY, settings.agent.context_tokens, hybrid_layer_pattern=_LAYERS)
    buffers = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True, use_distributed_optimizer=True, check_for_nan_in_grad=True
    )
    return DistributedDataParallel(config, buffers, Float16Module(config, network.cuda()))


def build_optimizer(model: DistributedDataParallel, settings: Settings) -> MegatronOptimizer:
    """AdamW, with master weights and both moments in float32."""
    config = OptimizerConfig(
        lr=settings.train.learning_rate,
        adam_beta1=settings.optimizer.beta1,
        adam_beta2=settings.optimizer.beta2,
        adam_eps=settings.optimizer.eps,
        weight_decay=settings.optimizer.weight_decay,
        clip_grad=settings.optimizer.max_grad_norm,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=True,
    )
    return get_megatron_optimizer(config, [model], use_gloo_process_groups=False)


class _FlashAttention(torch.nn.Module):
    """In place of Transformer Engine's attention. Megatron's own stores every score, and overflows the GPU."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Tensor:
        """Takes [length, batch, heads, width], and gives [length, batch, heads × width]."""
        query, key, value = (part.movedim(0, 2) for part in (query, key, value))
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return mixed.movedim(2, 0).flatten(2)


def _stack() -> ModuleSpec:
    """The three kinds of layer, from parts that need no Transformer Engine."""
    wide, narrow, norm, add = ColumnParallelLinear, RowParallelLinear, WrappedTorchNorm, get_bias_dropout_add
    mixer = ModuleSpec(MambaMixer, submodules=MambaMixerSubmodules(in_proj=wide, out_proj=narrow))
    attention = ModuleSpec(
        SelfAttention,
        params={"attn_mask_type": AttnMaskType.causal},
        submodules=SelfAttentionSubmodules(linear_qkv=wide, core_attention=_FlashAttention, linear_proj=narrow),
    )
    mlp = partial(MLP.as_mlp_submodule, submodules=MLPSubmodules(linear_fc1=wide, linear_fc2=narrow))
    attending = TransformerLayerSubmodules(input_layernorm=norm, self_attention=attention, self_attn_bda=add)
    feeding = TransformerLayerSubmodules(pre_mlp_layernorm=norm, mlp=mlp, mlp_bda=add)
    layers = hybrid_block.HybridStackSubmodules(
        mamba_layer=ModuleSpec(MambaLayer, submodules=MambaLayerSubmodules(norm=norm, mixer=mixer, mamba_bda=add)),
        attention_layer=ModuleSpec(TransformerLayer, submodules=attending),
        mlp_layer=ModuleSpec(MLPLayer, submodules=feeding),
    )
    return ModuleSpec(hybrid_block.HybridStack, submodules=layers)
