import json
import subprocess
import sys

import pytest

from delta_world.core.errors import UserError
from delta_world.core.settings import load_settings
from delta_world.engines import gpus_held
from delta_world.engines.nemo.config import length_multiple, nemo_config, rows_multiple
from delta_world.engines.nemo.nodes import count_gpus
from delta_world.engines.nemo.overrides import sampler_overrides


def config(*overrides):
    return nemo_config(load_settings("h200", overrides=overrides))


def test_the_preset_is_the_study_s_recipe():
    settings = load_settings("h200", overrides=["tasksets=study"])
    train, agent, generation = settings.train, settings.agent, config()["policy"]["generation"]
    assert (train.steps, train.prompts, train.rollouts, train.clip, train.checkpoint_every) == (90, 8, 8, 0.2, 10)
    assert (agent.max_turns, settings.warm_start.per_family, settings.seed) == (16, 25, 42)
    assert [generation[key] for key in ("temperature", "top_p", "top_k", "max_new_tokens")] == [0.6, 1, None, 1024]
    vllm = generation["vllm_cfg"]
    assert (vllm["enforce_eager"], vllm["enable_prefix_caching"], vllm["max_model_len"]) == (True, False, 8192)
    assert config()["loss_fn"]["reference_policy_kl_penalty"] == 0
    assert config("arm=grpo-kl")["loss_fn"]["reference_policy_kl_penalty"] == 0.01


def test_a_dry_run_needs_no_nemo_rl_and_its_output_can_be_given_back(tmp_path):
    code = "import sys; sys.modules.update(torch=None, ray=None, nemo_rl=None); import delta_world.cli.main as cli"
    command = [sys.executable, "-c", f"{code}; sys.exit(cli.main())", "train", "--dry-run", "--json"]
    first = subprocess.run([*command, "--preset=h200", "--arm=grpo-kl"], capture_output=True, text=True)
    nemo = json.loads(first.stdout)["nemo"]
    assert nemo["policy"]["model_name"] == "nvidia/NVIDIA-Nemotron-3-Nano-4B-BF16"
    assert (nemo["placement"], nemo["policy"]["megatron_cfg"]["enabled"], first.stderr) == ("colocated", True, "")
    (tmp_path / "settings.json").write_text(first.stdout)
    assert nemo_config(load_settings(config=tmp_path / "settings.json")) == config("arm=grpo-kl")


@pytest.mark.parametrize(
    ("overrides", "nodes", "here", "sampler"),
    [
        (["nemo.placement=colocated", "nemo.trainer_nodes=2"], 2, 1, (None, None)),
        (["nemo.placement=own_gpu"], 1, 2, (None, 1)),
        (["nemo.placement=own_node"], 2, 1, (1, 1)),
        (["nemo.placement=own_node", "nemo.gpus=8", "nemo.trainer_nodes=2", "nemo.sampler_nodes=3"], 5, 8, (3, 8)),
    ],
)
def test_placements(overrides, nodes, here, sampler):
    settings = load_settings("h200", overrides=overrides)
    resources = nemo_config(settings)["policy"]["generation"]["colocated"]["resources"]
    assert (gpus_held(settings), nemo_config(settings)["cluster"]["gpus_per_node"]) == (nodes * here, here)
    assert (resources["num_nodes"], resources["gpus_per_node"]) == sampler


def test_a_sampler_beside_a_trainer_on_several_machines_is_refused():
    with pytest.raises(UserError, match="own_gpu is for one machine"):
        config("nemo.placement=own_gpu", "nemo.trainer_nodes=2")


def test_the_sampler_s_settings_reach_vllm():
    generation = config("sampler.eager=false", "sampler.prefix_caching=true", "sampler.prefill_chunk=32")["policy"][
        "generation"
    ]
    vllm, options = generation["vllm_cfg"], generation["vllm_kwargs"]
    assert (vllm["enforce_eager"], vllm["enable_prefix_caching"]) == (False, True)
    assert (options["max_num_batched_tokens"], options["max_num_seqs"]) == (32, 32)


def test_the_engine_alone_gives_a_configuration_that_megatron_takes():
    policy = nemo_config(load_settings(overrides=["engine.name=nemo"]))["policy"]
    assert (policy["precision"], policy["megatron_cfg"]["apply_rope_fusion"]) == ("bfloat16", False)
    assert config("engine.precision=float32")["policy"]["megatron_cfg"]["attention_backend"] == "auto"


def test_overrides_get_their_types():
    given = {
        "generation.vllm_cfg.gpu_memory_utilization": ("0.7", 0.7),
        "generation.vllm_cfg.enforce_eager": ("False", False),
        "generation.vllm_cfg.env_vars.NCCL_P2P_DISABLE": ("1", "1"),
        "megatron_cfg.optimizer.adam_eps": ("1e-6", 1e-6),
        "megatron_cfg.tensor_model_parallel_size": ("2", 2),
        "megatron_cfg.recompute_modules": ("[mlp]", ["mlp"]),
    }
    settings = load_settings("h200", overrides=[f"nemo.policy.{key}={text}" for key, (text, _) in given.items()])
    for key, (_, wanted) in given.items():
        value = nemo_config(settings)["policy"]
        for part in key.split("."):
            value = value[part]
        assert (value, type(value)) == (wanted, type(wanted))
    assert sampler_overrides(settings) == ["nemo.policy.generation.vllm_cfg.enforce_eager"]


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("policy.generation.top_p=0.9", "zeroes the log-probabilities"),
        ("policy.generation.top_k=50", "zeroes the log-probabilities"),
        ("policy.generation.temperature=1.0", "agent.temperature"),
        ("policy.generation.stop_strings=[END]", "cut off"),
        ("policy.generation.vllm_cfg.async_engine=false", "one by one"),
        ("policy.generation.vllm_kwargs.logprobs_mode=raw_logprobs", "sampling temperature"),
        ("policy.megatron_cfg.optimizer.lr=1e-5", "train.learning_rate"),
        ("policy.megatron_cfg.scheduler.lr_warmup_iters=10", "train.warmup_steps"),
        ("policy.megatron_cfg.optimizer.weight_decay=0.1", "optimizer.weight_decay"),
        ("policy.megatron_cfg.use_linear_ce_fusion_loss=true", "not logits"),
        ("policy.megatron_cfg.distributed_data_parallel_config.overlap_param_gather=true", "before the update"),
        ("policy.tokenizer.chat_template_kwargs.enable_thinking=true", "without thinking"),
        ("loss_fn.reference_policy_kl_penalty=0.1", "train.kl_beta"),
        ("loss_fn.use_importance_sampling_correction=true", "no effect"),
        ("grpo.use_leave_one_out_baseline=true", "no effect"),
        ("checkpointing.keep_top_k=3", "its own checkpoints"),
        ("policy.generation=3", "is a group"),
        ("policy.sequence_packing=true", "is a group"),
        ("policy.precision.bits=8", "not a group"),
        ("cluster.num_nodes=many", "a whole number"),
        ("policy.megatron_cfg.activation_checkpointing=no", "true or false"),
    ],
)
def test_an_override_that_would_do_harm_in_silence_is_refused(override, reason):
    with pytest.raises(UserError, match=f"nemo.{override.partition('=')[0]}.*{reason}"):
        config(f"nemo.{override}")


def test_a_valid_override_gets_no_warning(caplog):
    given = ["megatron_cfg.attention_backend=fused", "refit_buffer_size_gb=2", "generation.vllm_kwargs.block_size=32"]
    config(*(f"nemo.policy.{override}" for override in given), "nemo.policy.megatron_cfg.fp8_cfg.enabled=false")
    assert caplog.text == ""


def test_a_misspelt_override_is_pointed_out(caplog):
    config("nemo.policy.megatron_cfg.activation_checkpoints=true")
    assert "Did you mean activation_checkpointing?" in caplog.text


def test_batches_fit_the_way_that_workers_split_them():
    by_tokens = config("agent.context_tokens=9000", "nemo.policy.make_sequence_length_divisible_by=128")["policy"]
    assert (length_multiple(by_tokens), rows_multiple(by_tokens, 2, "train_micro_batch_size")) == (128, 2)
    assert by_tokens["dynamic_batching"]["train_mb_tokens"] >= 9000
    assert not config("nemo.policy.sequence_packing.enabled=true")["policy"]["dynamic_batching"]["enabled"]
    fixed = config("nemo.policy.dynamic_batching.enabled=false", "nemo.policy.train_micro_batch_size=3")["policy"]
    assert rows_multiple(fixed, 2, "train_micro_batch_size") == 6
    assert config("nemo.gpus=3")["policy"]["train_global_batch_size"] == 66
    with pytest.raises(UserError, match=r"train_mb_tokens is 4096, less than .* 8192"):
        config("nemo.policy.dynamic_batching.train_mb_tokens=4096")


@pytest.mark.parametrize("visible", ["3", "1,0", "0,2", "GPU-5f2c"])
def test_a_choice_of_gpus_that_megatron_s_worker_would_misread_is_refused(visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(UserError, match="--gpus device="):
        count_gpus()
