"""The local engine: a PyTorch trainer in this process, with a sampler on the same weights or on a vLLM server."""

from contextlib import ExitStack, closing
from pathlib import Path

from delta_world.core.engine import Engine
from delta_world.core.settings import Settings
from delta_world.engines.local.sampler import LocalSampler
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.engines.vllm.options import check_sampler_settings, vllm_version
from delta_world.engines.vllm.sampler import ServerSampler
from delta_world.engines.vllm.server import choose_server
from delta_world.engines.vllm.weights import Publisher, weights_folder


def open_local(model: str | Path, settings: Settings) -> Engine:
    if settings.sampler.server:  # Before the model, which may take minutes to load.
        check_sampler_settings(settings)
        if settings.sampler.python:
            vllm_version(settings.sampler.python)
    with ExitStack() as opened:
        trainer = opened.enter_context(closing(LocalTrainer(model, settings.engine, settings.optimizer)))
        sampler: ServerSampler | LocalSampler
        if settings.sampler.server:
            scratch = opened.enter_context(weights_folder(settings.sampler.weights_dir))
            server = choose_server(settings, trainer.network.device, scratch)
            sampler = ServerSampler(server, Publisher(trainer, scratch, settings).publish, settings.sampler.restarts)
        else:
            sampler = LocalSampler(trainer.network, settings.engine)
        opened.callback(sampler.close)
        return Engine(trainer, sampler, opened.pop_all().close)
