"""Every call that we make to NeMo RL, each within a deadline."""

import asyncio
import copy
import gc
import logging
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic
import ray
import torch
from torch import Tensor

from delta_world.core.engine import Sample, SampleRequest
from delta_world.core.errors import EngineLost, UserError
from delta_world.core.settings.engine import NemoSettings
from delta_world.engines.nemo import IMAGE, cluster, in_worker
from delta_world.engines.nemo.deadline import attempt, cause, open_log
from delta_world.engines.nemo.model_files import ModelFiles
from delta_world.engines.nemo.objective import WeightedLoss
from delta_world.engines.nemo.overrides import Tree

T = TypeVar("T")

_STOP_S = 90
_SPARE_SHARE = 0.03
"""Of a GPU's memory, for what vLLM takes beyond its budget."""


class _Resident:
    """A policy that stays on the GPU through NeMo RL's weight transfer, which would move it to the host and back."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name.startswith("offload_") else getattr(self._policy, name)


class Workers:
    """A failure of the trainer ends them all. After one of the sampler alone, the trainer can still save."""

    def __init__(self, config: Tree, settings: NemoSettings, model: ModelFiles) -> None:
        self._settings = settings
        self._model = model
        self._log = open_log(settings.log_file)
        self._policy: Any = None
        self._generation: Any = None
        self._lost = "The workers have been stopped."
        with self._log.capturing():
            self._grpo = import_grpo()
            self._config, self._tokenizer = prepare(config, model)
        cluster.connect(settings, config["cluster"], self._log)

    def start(self) -> None:
        """The sampler starts asleep, with made-up weights."""

        def make_policy(**arguments: Any) -> Any:
            # Kept at once, so that `stop` frees its workers' names if the rest of the start fails.
            self._policy = self._grpo.Policy(**{**arguments, "init_reference_model": False})
            return self._policy

        def set_up() -> Any:
            cluster.share_files(self._model.folder, self._model.small_files)
            config = copy.deepcopy(self._config)
            # Its loader is never read, and only the length counts.
            prompts = range(config.grpo["num_prompts_per_step"] * config.grpo["max_num_steps"])
            return self._grpo.setup(config, self._tokenizer, prompts, None, policy_factory=make_policy)

        # Its virtual clusters give up their GPUs when they are collected, and the worker groups keep them.
        _, self._generation, *_ = self._call("The workers' start", set_up, "start_timeout_s")
        self.in_trainer("Preparing the trainer", in_worker.freeze_heap)
        self._prepare_sampler()

    def stop(self, *, gently: bool = True) -> None:
        groups = [group for group in (self._generation, self._policy) if group is not None]
        self._policy = self._generation = None

        def end() -> None:
            for group in groups:
                if gently:
                    group.shutdown()
                group.worker_group.shutdown(force=True)
            cluster.release_gpus()
            gc.collect()

        attempt("Stopping the workers", end, _STOP_S, self._log)

    @property
    def replicas(self) -> int:
        return int(self._trainer().data_parallel_size)

    def prepare_trainer(self, *, training: bool) -> None:
        policy = self._trainer()
        self._call("Waking the trainer", policy.prepare_for_training if training else policy.prepare_for_lp_inference)

    def score(self, tensors: dict[str, Tensor], reference: bool) -> Any:
        policy, data = self._trainer(), self._grpo.BatchedDataDict(tensors)
        if reference:
            return self._call("Scoring", lambda: policy.get_reference_policy_logprobs(data)["reference_logprobs"])
        return self._call("Scoring", lambda: policy.get_logprobs(data)["logprobs"])

    def train(self, tensors: dict[str, Tensor], loss: WeightedLoss) -> Any:
        """One optimizer step on the whole batch, whatever its size."""
        policy, data = self._trainer(), self._grpo.BatchedDataDict(tensors)
        return self._call("The update", lambda: policy.train(data, loss, gbs=data.size))

    def save(self, **paths: str | None) -> None:
        policy = self._trainer()
        self._call("The save", lambda: policy.save_checkpoint(**paths))
        self.in_trainer("Freeing the save's memory", in_worker.free_pinned_memory)

    def in_trainer(self, what: str, function: Callable[..., T], **arguments: Any) -> list[T]:
        """Every Ray actor has `__ray_call__`. A worker class of our own would make NeMo RL build a new environment."""
        policy = self._trainer()
        return self._call(what, lambda: policy.run_all_workers_single_data("__ray_call__", fn=function, **arguments))

    def transfer_weights(self) -> None:
        """It leaves the sampler awake. On a shared GPU it needs the sampler asleep, and the trainer awake."""
        policy, generation, config = self._trainer(), self._generation, self._config.policy
        colocated, buffer_gb = config["generation"]["colocated"]["enabled"], config.get("refit_buffer_size_gb")
        if colocated and self._sampler_fits():
            policy = _Resident(policy)
        refit = self._grpo.refit_policy_generation
        self._call("The weight transfer", lambda: refit(policy, generation, colocated, buffer_gb), "transfer_timeout_s")

    def wake_sampler(self) -> None:
        """Give a shared GPU back to the sampler, which has kept its weights."""
        if not self._sampler_fits():
            self._call("Putting the trainer to sleep", self._trainer().offload_after_refit)
        self._switch_sampler("Waking the sampler", self._generation.prepare_for_generation)
        self.require_sampler()

    def rest_sampler(self) -> None:
        """It sleeps on a shared GPU, and otherwise only forgets its prefixes."""
        if self._generation is not None:
            self._switch_sampler("Putting the sampler to rest", self._generation.finish_generation)

    def require_sampler(self) -> None:
        if self._generation is None:
            raise EngineLost(self._lost)

    async def generate(self, request: SampleRequest) -> Sample:
        self.require_sampler()
        options = {
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "stop_token_ids": sorted(request.stop_tokens),
        }
        data = self._grpo.BatchedDataDict(
            input_ids=torch.tensor([request.tokens]),
            input_lengths=torch.tensor([len(request.tokens)], dtype=torch.int32),
            stop_strings=[options],  # See `in_worker.take_sampling_options`.
        )
        try:
            async with asyncio.timeout(self._settings.call_timeout_s) as limit:
                [(_, reply)] = [result async for result in self._generation.generate_async(data, greedy=False)]
        except Exception as error:  # Ray raises the worker's own error, or one of many of its own.
            if self._generation is not None:
                traceback.print_exception(error, file=self._log.file)
                self._lose_sampler(self._explain("Sampling", None if limit.expired() else error))
            raise EngineLost(self._lost) from error
        new = slice(len(request.tokens), int(reply["unpadded_sequence_lengths"][0]))
        tokens, logprobs = reply["output_ids"][0, new].tolist(), reply["logprobs"][0, new].tolist()
        return Sample(tokens, logprobs, stopped=bool(tokens) and tokens[-1] in request.stop_tokens)

    def _prepare_sampler(self) -> None:
        run = self._generation.worker_group.run_all_workers_single_data
        owners = {"run_rank_0_only_axes": ["tensor_parallel", "pipeline_parallel"]}
        change = in_worker.take_sampling_options
        self._call("Preparing the sampler", lambda: ray.get(run("__ray_call__", fn=change, **owners)))

    def _sampler_fits(self) -> bool:
        """Whether the sleeping sampler can wake beside the trainer's weights and optimizer, less its gradients."""
        self.prepare_trainer(training=False)
        generation = self._config.policy["generation"]
        share = generation["vllm_cfg"]["gpu_memory_utilization"]
        cache_bytes = generation["vllm_kwargs"].get("kv_cache_memory_bytes") or 0
        memories = self.in_trainer("Measuring the GPU's memory", in_worker.gpu_memory)
        return all(free > (share + _SPARE_SHARE) * total + cache_bytes for free, total in memories)

    def _trainer(self) -> Any:
        if self._policy is None:
            raise EngineLost(self._lost)
        return self._policy

    def _call(self, what: str, work: Callable[[], T], limit: str = "call_timeout_s") -> T:
        outcome = attempt(what, work, getattr(self._settings, limit), self._log)
        done = outcome.done()
        if done and outcome.exception() is None:
            return outcome.result()
        self._lost = self._explain(what, outcome.exception() if done else None, limit)
        self.stop(gently=False)
        raise EngineLost(self._lost)

    def _switch_sampler(self, what: str, switch: Callable[[], bool]) -> None:
        """NeMo RL only prints an error here, and answers False."""
        outcome = attempt(what, switch, self._settings.call_timeout_s, self._log)
        if not outcome.done():
            self._lose_sampler(self._explain(what, None))
        elif not outcome.result():
            self._lose_sampler(self._explain(what, RuntimeError("its worker has died or raised an error")))

    def _lose_sampler(self, message: str) -> None:
        """End it, so that it holds no memory that the trainer needs."""
        generation, self._generation, self._lost = self._generation, None, message
        attempt("Stopping the sampler", lambda: generation.worker_group.shutdown(force=True), _STOP_S, self._log)

    def _explain(self, what: str, error: BaseException | None, limit: str = "call_timeout_s") -> str:
        late = f"did not end within {getattr(self._settings, limit):g} s (nemo.{limit})."
        return f"{what} {late if error is None else f'failed: {cause(error)}'} The workers' log is {self._log.path}."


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
    """The configuration and the tokenizer to give to `setup()`, as NeMo RL's own launcher makes them."""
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
