"""The local engine: a PyTorch trainer in this process, with a sampler on the same weights or on a vLLM server."""

from contextlib import ExitStack, closing
from pathlib import Path

from delta_world.core.engine import Engine
from delta_world.core.settings import Settings
from delta_world.engines import require_train_extra
from delta_world.engines.local.sampler import LocalSampler
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.engines.vllm.options import check_sampler_settings, serves_adapters, vllm_version
from delta_world.engines.vllm.sampler import ServerSampler
from delta_world.engines.vllm.server import choose_server
from delta_world.engines.vllm.weights import AdapterPublisher, Publisher, weights_folder


def open_local(model: str | Path, settings: Settings) -> Engine:
    if settings.sampler.server:  # Before the model, which may take minutes to load.
        check_sampler_settings(settings)
        if settings.sampler.python:
            vllm_version(settings.sampler.python)
    with ExitStack() as opened:
        trainer = opened.enter_context(closing(_open_trainer(model, settings)))
        sampler: ServerSampler | LocalSampler
        if settings.sampler.server:
            scratch = opened.enter_context(weights_folder(settings.sampler.weights_dir))
            server = choose_server(settings, trainer.network.device, scratch)
            publisher = (AdapterPublisher if serves_adapters(settings) else Publisher)(trainer, scratch, settings)
            sampler = ServerSampler(server, publisher.publish, settings.sampler.restarts)
            if settings.sampler.sleeps:
                trainer.take_gpu, sampler.take_gpu = sampler.asleep, trainer.leave_gpu
        else:
            sampler = LocalSampler(trainer.network, settings.engine)
        opened.callback(sampler.close)
        return Engine(trainer, sampler, opened.pop_all().close)


def _open_trainer(model: str | Path, settings: Settings) -> LocalTrainer:
    if not settings.model.lora_rank:
        return LocalTrainer(model, settings.engine, settings.optimizer)
    require_train_extra("peft")
    from delta_world.engines.local.lora import LoraTrainer  # peft takes seconds to import.

    return LoraTrainer(model, settings)
