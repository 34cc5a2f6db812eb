"""Every call that we make to NeMo RL, each within a deadline."""

import asyncio
import copy
import gc
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from delta_world.core.errors import EngineLost
from delta_world.core.settings.nemo import NemoSettings
from delta_world.engines.nemo import cluster, in_worker
from delta_world.engines.nemo.deadline import attempt, cause
from delta_world.engines.nemo.launch import import_grpo, prepare
from delta_world.engines.nemo.log import open_log
from delta_world.engines.nemo.model_files import ModelFiles
from delta_world.engines.nemo.objective import WeightedLoss
from delta_world.engines.nemo.overrides import Tree

T = TypeVar("T")

_STOP_S = 90


class Workers:
    """A failure of the trainer ends them all. After one of the sampler alone, the trainer can still save."""

    def __init__(self, config: Tree, settings: NemoSettings, model: ModelFiles, stop_tokens: Collection[int]) -> None:
        self._settings = settings
        self._model = model
        self._log = open_log(settings.log_file)
        self._policy: Any = None
        self._generation: Any = None
        self._lost = "The workers have been stopped."
        with self._log.capturing():
            self._grpo = import_grpo()
            self._config, self._tokenizer = prepare(config, model, stop_tokens)
        cluster.connect(settings, config["cluster"], self._log)

    def start(self, *, reference: bool, **checkpoint: str | None) -> None:
        def make_policy(**arguments: Any) -> Any:
            # Kept at once, so that `stop` frees its workers' names if the rest of the start fails.
            self._policy = self._grpo.Policy(**{**arguments, **checkpoint, "init_reference_model": reference})
            return self._policy

        def set_up() -> Any:
            cluster.share_files(self._model.folder, self._model.small_files)
            config = copy.deepcopy(self._config)
            # Its loader is never read, and only the length counts.
            prompts = range(config.grpo["num_prompts_per_step"] * config.grpo["max_num_steps"])
            return self._grpo.setup(config, self._tokenizer, prompts, None, policy_factory=make_policy)

        # Its virtual clusters give up their GPUs when they are collected, and the worker groups keep them.
        _, self._generation, *_ = self._call("The workers' start", set_up, "start_timeout_s")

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

        attempt(end, _STOP_S, self._log)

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

    def in_trainer(self, what: str, function: Callable[..., None], **arguments: Any) -> None:
        """Every Ray actor has `__ray_call__`. A worker class of our own would make NeMo RL build a new environment."""
        policy = self._trainer()
        self._call(what, lambda: policy.run_all_workers_single_data("__ray_call__", fn=function, **arguments))

    def transfer_weights(self) -> None:
        """It leaves the sampler awake. On a shared GPU it needs the sampler asleep, and the trainer awake."""
        policy, generation, config = self._trainer(), self._generation, self._config.policy
        colocated, buffer_gb = config["generation"]["colocated"]["enabled"], config.get("refit_buffer_size_gb")
        refit = self._grpo.refit_policy_generation
        self._call("The weight transfer", lambda: refit(policy, generation, colocated, buffer_gb), "transfer_timeout_s")

    def wake_sampler(self) -> None:
        """Give a shared GPU back to the sampler, which has kept its weights."""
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

    async def generate(self, tokens: Sequence[int]) -> tuple[list[int], list[float]]:
        """One sequence's next tokens, up to a stop token or a limit of the configuration."""
        self.require_sampler()
        lengths = torch.tensor([len(tokens)], dtype=torch.int32)
        data = self._grpo.BatchedDataDict(input_ids=torch.tensor([tokens]), input_lengths=lengths, stop_strings=[None])
        try:
            async with asyncio.timeout(self._settings.call_timeout_s) as limit:
                [(_, reply)] = [result async for result in self._generation.generate_async(data, greedy=False)]
        except Exception as error:  # Ray raises the worker's own error, or one of many of its own.
            if self._generation is not None:
                traceback.print_exception(error, file=self._log.file)
                self._lose_sampler(self._explain("Sampling", None if limit.expired() else error))
            raise EngineLost(self._lost) from error
        new = slice(len(tokens), int(reply["unpadded_sequence_lengths"][0]))
        return reply["output_ids"][0, new].tolist(), reply["logprobs"][0, new].tolist()

    def _trainer(self) -> Any:
        if self._policy is None:
            raise EngineLost(self._lost)
        return self._policy

    def _call(self, what: str, work: Callable[[], T], limit: str = "call_timeout_s") -> T:
        outcome = attempt(work, getattr(self._settings, limit), self._log)
        done = outcome.done()
        if done and outcome.exception() is None:
            return outcome.result()
        self._lost = self._explain(what, outcome.exception() if done else None, limit)
        self.stop(gently=False)
        raise EngineLost(self._lost)

    def _switch_sampler(self, what: str, switch: Callable[[], bool]) -> None:
        """NeMo RL only prints an error here, and answers False."""
        outcome = attempt(switch, self._settings.call_timeout_s, self._log)
        if not outcome.done():
            self._lose_sampler(self._explain(what, None))
        elif not outcome.result():
            self._lose_sampler(self._explain(what, RuntimeError("its worker has died or raised an error")))

    def _lose_sampler(self, message: str) -> None:
        """End it, so that it holds no memory that the trainer needs."""
        generation, self._generation, self._lost = self._generation, None, message
        attempt(lambda: generation.worker_group.shutdown(force=True), _STOP_S, self._log)

    def _explain(self, what: str, error: BaseException | None, limit: str = "call_timeout_s") -> str:
        late = f"did not end within {getattr(self._settings, limit):g} s (nemo.{limit})."
        return f"{what} {late if error is None else f'failed: {cause(error)}'} The workers' log is {self._log.path}."
