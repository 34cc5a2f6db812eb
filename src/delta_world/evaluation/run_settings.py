"""A run's settings as the defaults of its evaluation, on a machine that may not be the one it trained on."""

import os
import shutil
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.engines.nemo import require_nemo

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PROBE_S = 60
"""A port with no service refuses at once. A busy service is worth the wait, since starting another takes longer."""
_OF_THE_MACHINE = {
    "engine": {"device"},
    # The server at `url` may be sampling for the run, and an evaluation would give it other weights.
    "sampler": {"url", "gpu", "weights_dir"},
    "nemo": {"placement", "trainer_nodes", "sampler_nodes", "port", "ray_address", "log_file", "scratch_dir"},
    "workspace": {"heap_mb", "workers", "require_confinement"},
}


def portable_settings(run: RunFolder) -> Record:
    """The stored settings, without those that name what is not on this machine. The tree is a `base` for others."""
    settings = load_settings(config=run.settings)
    tree = settings.model_dump(mode="json", exclude=dict(_OF_THE_MACHINE))
    url, cache, python = settings.workspace.url, settings.workspace.cache_dir, settings.sampler.python
    if url and not all(map(_answers_here, url.split(","))):
        del tree["workspace"]["url"]
    if cache and not os.access(expand_home(cache), os.W_OK):
        del tree["workspace"]["cache_dir"]
    if python and not shutil.which(expand_home(python)):
        del tree["sampler"]["python"]
    if settings.engine.name == "nemo" and not _has_nemo():
        tree["engine"]["name"] = "local"
    return tree


def _answers_here(url: str) -> bool:
    """Only this machine is asked: elsewhere, a stored address may have come to mean anything."""
    try:
        address = urlsplit(url.strip())
        if address.scheme != "http" or address.hostname not in _LOOPBACK:
            return False
        connection = HTTPConnection(address.netloc, timeout=_PROBE_S)
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        finally:
            connection.close()
    except (OSError, ValueError, HTTPException):
        return False


def _has_nemo() -> bool:
    try:
        require_nemo()
    except UserError:
        return False
    return True
