import os
import socket
from unittest.mock import patch

import pytest


@pytest.fixture(scope="module")
def private_wandb(tmp_path_factory):
    """The client finds no key and no settings of this machine's, and knows only a server on loopback that is shut."""
    home = tmp_path_factory.mktemp("wandb-home")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        own = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{shut.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CONFIG_DIR": str(home),
            "WANDB_CACHE_DIR": str(home),
            "NETRC": str(home / "netrc"),
        }
        with patch.dict(os.environ, kept | own, clear=True):
            yield
