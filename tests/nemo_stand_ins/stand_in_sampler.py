"""NeMo RL's own asynchronous vLLM worker, around a CPU model in place of vLLM's engine."""

import logging
import random
import sys
from types import SimpleNamespace

import ray
from nemo_rl.models.generation.vllm import vllm_worker
from nemo_rl.models.generation.vllm.vllm_worker_async import VllmAsyncGenerationWorkerImpl
from stand_in_calls import dial, gpu_address, record
from transformers.utils import HF_MODULES_CACHE


class CpuLLM:
    """What the worker uses of vLLM's `AsyncLLM`. It starts with random weights and reads only config.json."""

    def __init__(self, options):
        import transformers

        from delta_world.core.settings.engine import EngineSettings
        from delta_world.engines.local.network import Network
        from delta_world.engines.local.sampler import LocalSampler

        assert (options["load_format"], options["logprobs_mode"]) == ("dummy", "processed_logprobs")
        assert options["max_num_batched_tokens"] >= options["max_num_seqs"]
        config = transformers.AutoConfig.from_pretrained(options["model"], trust_remote_code=False)
        self.model = transformers.AutoModelForCausalLM.from_config(config).float().eval()
        self.sampler = LocalSampler(Network(self.model, bfloat16=False), EngineSettings())
        self.random = random.Random(options["seed"])
        self.asleep = set()
        self.running = 0

    async def generate(self, prompt, sampling_params, request_id):
        from delta_world.core.engine import SampleRequest

        assert not self.asleep, "vLLM is asleep"
        asked, tokens = sampling_params, prompt["prompt_token_ids"]
        assert set(vars(asked)) == {
            "max_tokens",
            "temperature",
            "stop_token_ids",
            "logprobs",
            "ignore_eos",
            "output_kind",
        }
        stops = {*asked.stop_token_ids, *([] if asked.ignore_eos else [self.model.config.eos_token_id])}
        request = SampleRequest(
            tokens, asked.max_tokens, asked.temperature, frozenset(stops), self.random.getrandbits(63)
        )
        self.running += 1
        sample = await self.sampler.sample(request)
        self.running -= 1
        logprobs = [{t: SimpleNamespace(logprob=p)} for t, p in zip(sample.tokens, sample.logprobs, strict=True)]
        reason = "stop" if sample.stopped else "length"
        yield SimpleNamespace(
            outputs=[SimpleNamespace(token_ids=sample.tokens, logprobs=logprobs, finish_reason=reason)]
        )

    async def sleep(self, level):
        record("sampler", "sleep")
        assert not self.asleep and not self.running
        self.asleep = {"weights", "kv_cache"}

    async def wake_up(self, tags=("weights", "kv_cache")):
        record("sampler", "wake_up", tags=tags)
        assert set(tags) <= self.asleep
        self.asleep -= set(tags)

    async def reset_prefix_cache(self):
        record("sampler", "reset_prefix_cache")

    async def collective_rpc(self, method, args):
        record("sampler", method)
        if method == "init_collective":
            self.wire = dial((args[1], args[2]))
        elif method == "update_weights_from_collective":
            self.receive(self.wire)
        elif method == "update_weights_via_ipc_zmq":
            self.receive(dial(gpu_address()))
        return [True]

    def receive(self, wire):
        import torch

        assert "weights" not in self.asleep
        self.model.load_state_dict({name: torch.from_numpy(weight) for name, weight in wire.recv().items()})
        wire.send("received")

    def shutdown(self):
        self.sampler.close()


class Sampler(VllmAsyncGenerationWorkerImpl):
    def _init_config(self, config, bundle_indices, fraction_of_gpus, seed, extra_env_vars):
        sys.modules["vllm"] = SimpleNamespace(SamplingParams=SimpleNamespace)
        sys.modules["vllm.sampling_params"] = SimpleNamespace(RequestOutputKind=SimpleNamespace(FINAL_ONLY=2))
        sys.modules["vllm.logger"] = SimpleNamespace(init_logger=logging.getLogger)
        vllm_worker._apply_vllm_patches = lambda *_, **__: None
        super()._init_config(config, bundle_indices, fraction_of_gpus, seed, extra_env_vars)

    def _create_engine(self, llm_kwargs):
        record("sampler", "__init__", options=llm_kwargs, modules=HF_MODULES_CACHE)
        self.llm = CpuLLM(llm_kwargs)

    async def generate_async(self, data, greedy=False):
        record("sampler", "generate_async", data, keys=sorted(data))
        async for result in super().generate_async(data, greedy):
            yield result


VllmAsyncGenerationWorker = ray.remote(type("VllmAsyncGenerationWorker", (Sampler,), {}))
