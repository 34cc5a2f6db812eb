"""NeMo RL's Megatron worker on a CPU, with transformers' model. It is as strict as a GPU about what is in memory."""

import os
import sys
import tempfile
from multiprocessing import connection
from pathlib import Path
from types import SimpleNamespace

import ray
import stand_in_passes as passes
import torch
import torch.distributed as dist
import transformers
from nemo_rl.algorithms.logits_sampling_utils import TrainingSamplingParams
from nemo_rl.distributed.batched_data_dict import BatchedDataDict
from safetensors.torch import load_file
from stand_in_calls import gpu_address, has_fault, record

_STATE = "iter_0000000/state.pt"


class _MegatronOptimizer:
    def __init__(self, adam):
        self.optimizer = adam

    @property
    def param_groups(self):
        return self.optimizer.param_groups

    def reload_model_params(self):
        """It copies the weights to their float32 masters, and these weights are their own."""


class Trainer:
    def __init__(
        self,
        config,
        tokenizer,
        weights_path=None,
        optimizer_path=None,
        init_optimizer=True,
        init_reference_model=True,
        *,
        worker_sharding_annotations,
        **kwargs,
    ):
        sys.modules["delta_world"] = None  # The real worker's environment does not have it.
        record("trainer", "__init__", weights_path=weights_path, reference=init_reference_model)
        dist.init_process_group("gloo")
        self.cfg, self.rank, self.dp_size = config, dist.get_rank(), dist.get_world_size()
        assert config["train_global_batch_size"] % self.dp_size == 0
        self._alone, _ = dist.new_subgroups(1)
        self.model = self._pretrained()
        assert not (weights_path or init_reference_model), "both are given to the running worker"
        sampling, adam = config["generation"], config["megatron_cfg"]["optimizer"]
        self.sampling_params = TrainingSamplingParams(sampling["top_k"], sampling["top_p"], sampling["temperature"])
        betas = adam["adam_beta1"], adam["adam_beta2"]
        self._adam = torch.optim.AdamW(
            self.model.parameters(), adam["lr"], betas, adam["adam_eps"], adam["weight_decay"]
        )
        self.optimizer, self.scheduler, self.checkpointing_context = _MegatronOptimizer(self._adam), None, {}
        self.mcore_state = SimpleNamespace(cfg=SimpleNamespace(checkpoint=SimpleNamespace(finetune=True)))
        self.megatron_bridge = SimpleNamespace(export_hf_weights=self._export_hf_weights, load_hf_weights=self._load_hf)
        checkpointing = SimpleNamespace(load_checkpoint=self._load_checkpoint)
        sys.modules["megatron.bridge.training"] = SimpleNamespace(checkpointing=checkpointing)
        torch.cuda.mem_get_info = lambda: (2**30 if has_fault("memory") else 100 * 2**30, 140 * 2**30)
        self.refit_conversion_tasks = None
        self._on_gpu = {"weights", "gradients", "optimizer"}

    def train(self, data, loss_fn, eval_mode=False, gbs=None, mbs=None, check_dim_skip_keys=None):
        rate, temperature = self.optimizer.param_groups[0]["lr"], self.sampling_params.temperature
        record("trainer", "train", data, rate=rate, temperature=temperature, gbs=gbs)
        assert self._on_gpu == {"weights", "gradients", "optimizer"}
        assert _summed(torch.tensor(data.size)) == gbs, "a batch of any other size is not one optimizer step"
        batch = data.get_batch(batch_idx=0, batch_size=gbs // self.dp_size)
        valid_seqs = _summed(batch["sample_mask"].sum())
        valid_toks = _summed((batch["token_mask"][:, 1:] * batch["sample_mask"][:, None]).sum())
        self._adam.zero_grad()
        metrics = passes.backward(
            self.model, batch, self.cfg, mbs, self.sampling_params, self._alone, loss_fn, valid_seqs, valid_toks
        )
        for weight in self.model.parameters():
            _summed(weight.grad)
        adam = self.cfg["megatron_cfg"]["optimizer"]
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), adam["clip_grad"], error_if_nonfinite=True)
        self._adam.step()
        for group in self.optimizer.param_groups:
            group["lr"] = adam["lr"]  # What Megatron's scheduler does.
        counts = {"lr": adam["lr"], "global_valid_seqs": valid_seqs.item(), "global_valid_toks": valid_toks.item()}
        metrics = [figures | counts for figures in metrics]
        return {
            "global_loss": _summed(torch.tensor([sum(figures["loss"] for figures in metrics)])),
            "rank": self.rank,
            "gpu_name": "cpu",
            "model_dtype": torch.float32,
            "all_mb_metrics": {name: [figures[name] for figures in metrics] for name in metrics[0]},
            "grad_norm": torch.tensor([norm.item()]),
        }

    def get_logprobs(self, *, data, micro_batch_size=None, require_router_replay=True):
        record("trainer", "get_logprobs", data)
        return BatchedDataDict(logprobs=self._logprobs(self.model, data))

    def get_reference_policy_logprobs(self, *, data, micro_batch_size=None):
        record("trainer", "get_reference_policy_logprobs", data)
        reference = self._pretrained()
        reference.load_state_dict(self.reference_state_dict)
        return BatchedDataDict(reference_logprobs=self._logprobs(reference, data))

    def prepare_for_lp_inference(self):
        record("trainer", "prepare_for_lp_inference")
        self._on_gpu = (self._on_gpu | {"weights"}) - {"gradients"}

    def prepare_for_training(self, *args, **kwargs):
        record("trainer", "prepare_for_training")
        self._on_gpu = {"weights", "gradients", "optimizer"}

    def offload_before_refit(self):
        record("trainer", "offload_before_refit")
        self._on_gpu &= {"weights"}

    def offload_after_refit(self):
        record("trainer", "offload_after_refit")
        self._on_gpu = set()

    def prepare_refit_info(self):
        self.refit_conversion_tasks = list(self.model.state_dict())
        return {name: (weight.shape, weight.dtype) for name, weight in self.model.state_dict().items()}

    def init_collective(self, ip, port, world_size, *, train_world_size):
        self._wires = []
        if self.rank == 0:
            with connection.Listener((ip, port)) as listener:
                self._wires = [listener.accept() for _ in range(world_size - train_world_size)]

    def broadcast_weights_for_collective(self, kv_scales=None):
        record("trainer", "broadcast_weights_for_collective")
        for wire in self._wires:
            self._send(wire)

    def stream_weights_via_ipc_zmq(self, buffer_size_bytes=0, kv_scales=None):
        record("trainer", "stream_weights_via_ipc_zmq")
        with connection.Listener(gpu_address()) as listener:
            self._send(listener.accept())

    def save_checkpoint(self, weights_path, optimizer_path=None, **kwargs):
        record("trainer", "save_checkpoint")
        assert "weights" in self._on_gpu
        assert self._adam.state or not optimizer_path, "Megatron cannot save an optimizer that has not stepped"
        if self.rank == 0:
            Path(weights_path, _STATE).parent.mkdir(parents=True)
            optimizer = self._adam.state_dict() if optimizer_path else None
            torch.save({"model": self.model.state_dict(), "optimizer": optimizer}, Path(weights_path, _STATE))

    def get_free_memory_bytes(self):
        return 2**30

    def report_node_ip_and_gpu_id(self):
        return ray.util.get_node_ip_address(), ray.get_gpu_ids()[0]

    def shutdown(self):
        return True

    def _pretrained(self):
        assert os.environ["NRL_MEGATRON_CHECKPOINT_DIR"]
        return transformers.AutoModelForCausalLM.from_pretrained(self.cfg["model_name"], dtype=torch.float32).eval()

    def _load_hf(self, model, hf_path=None):
        assert "weights" in self._on_gpu and model == [self.model]
        self.model.load_state_dict(transformers.AutoModelForCausalLM.from_pretrained(hf_path).state_dict())

    def _load_checkpoint(self, state, model, optimizer, opt_param_scheduler, strict=True, checkpointing_context=None):
        options = state.cfg.checkpoint
        record("trainer", "load_checkpoint", weights_path=options.load)
        assert "weights" in self._on_gpu and (model, optimizer) == ([self.model], self.optimizer)
        stored = torch.load(Path(options.load, _STATE))
        self.model.load_state_dict(stored["model"])
        if options.load_optim and not options.finetune:
            self._adam.load_state_dict(stored["optimizer"])

    def _logprobs(self, model, data):
        assert "weights" in self._on_gpu
        return passes.logprobs(model, data, self.cfg, self.cfg["logprob_batch_size"], self.sampling_params, self._alone)

    def _send(self, wire):
        assert "weights" in self._on_gpu
        wire.send({name: weight.numpy() for name, weight in self.model.state_dict().items()})
        wire.recv()

    def _export_hf_weights(self, model, cpu=False, show_progress=True, conversion_tasks=None):
        """Megatron Bridge gives the weights under their names on disk."""
        assert "weights" in self._on_gpu and model == [self.model]
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder, is_main_process=True)
            yield from load_file(Path(folder, "model.safetensors")).items() if self.rank == 0 else ()


def _summed(tensor):
    dist.all_reduce(tensor)
    return tensor


MegatronPolicyWorker = ray.remote(type("MegatronPolicyWorker", (Trainer,), {}))
