import pytest
from engine_models import open_local, write_model


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("nemotron"))


@pytest.fixture
def engine(tiny_folder):
    opened = open_local(tiny_folder)
    yield opened
    opened.close()


@pytest.fixture
def trainer(engine):
    return engine.trainer
