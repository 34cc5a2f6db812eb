"""Each test of `server_url` runs on the stand-in, and on real vLLM too if DELTA_WORLD_TEST_VLLM is a Python with it."""

import asyncio
import os
from contextlib import ExitStack, closing

import pytest
from vllm_stand_in import StandIn

from delta_world.engines import open_engine
from delta_world.engines.vllm.server import OwnServer


@pytest.fixture(scope="session")
def real_python():
    return os.environ.get("DELTA_WORLD_TEST_VLLM") or pytest.skip("needs DELTA_WORLD_TEST_VLLM, a Python with vLLM")


@pytest.fixture(scope="session")
def real_url(real_python, lab, tmp_path_factory):
    settings = lab.settings(f"sampler.python={real_python}", "sampler.timeout_s=850")
    with closing(OwnServer(settings, None, tmp_path_factory.mktemp("vllm"))) as server:
        yield asyncio.run(server.bring_up(lab.s0.start)).url


@pytest.fixture
def stand_in(lab):
    with closing(StandIn(lab.s0.start)) as server:
        yield server


@pytest.fixture
def synced():
    """Opens engines that have their first weights on the server, and last until the test ends."""
    with ExitStack() as engines:

        def open_synced(model, settings):
            engine = engines.enter_context(closing(open_engine(model, settings)))
            engine.sampler.sync_weights()
            return engine

        yield open_synced


@pytest.fixture(params=["stand_in", "real"])
def server_url(request):
    return request.getfixturevalue("real_url") if request.param == "real" else request.getfixturevalue("stand_in").url
