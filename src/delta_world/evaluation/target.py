"""The model that the user named: its weights, where its results go, and its run's settings on this machine."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from delta_world.core.engine import Engine
from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings, load_settings
from delta_world.engines import open_engine, require_train_extra
from delta_world.engines.nemo import has_nemo
from delta_world.evaluation.digests import digest, weights_digest
from delta_world.evaluation.stored import default_step, locate, model_stamp
from delta_world.rollout.api import check_api_model, is_api_model

_HUB = "hf:"
_CONFIG = "config.json"
_SHAPE = ("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads")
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


@dataclass(frozen=True)
class Target:
    """A model to evaluate."""

    name: str
    digest: str
    home: RunFolder
    """Holds the results."""
    weights: Path | None = None
    """A model folder, or an engine's state. An API model has neither."""
    run: RunFolder | None = None
    step: int | None = None

    @property
    def stamp(self) -> Record:
        """What a result says of its model, by which a reader knows that it is still the same one."""
        if self.run and self.step is not None:
            return model_stamp(self.run, self.step, self.digest)
        return {"model": self.name, "model_digest": self.digest, "step": None}

    @property
    def config(self) -> Record:
        return _read_json(self._model / _CONFIG)

    def result(self, subject: str) -> Path:
        return self.home.result(subject, self.step if self.home is self.run else None)

    @contextmanager
    def engine(self, settings: Settings) -> Iterator[Engine]:
        assert self.weights is not None
        with closing(open_engine(self._model, settings)) as engine:
            if self.weights != self._model:
                engine.trainer.load(self.weights)
            if weights_digest(self.weights) != self.digest:
                raise UserError(f"{self.weights} changed while it was being loaded. Run the command again.")
            yield engine

    @property
    def _model(self) -> Path:
        """An engine's state is loaded over its run's SFT checkpoint."""
        assert self.weights is not None
        is_state = self.run and self.step and self.weights == self.run.checkpoint_state(self.step)
        return self.run.start if self.run and is_state else self.weights


def is_named(given: str) -> bool:
    """Whether it names a model behind an API or on the Hugging Face Hub, and not a folder."""
    return is_api_model(given) or given.startswith(_HUB)


def find_target(given: str | Path, settings: Settings, step: int | None = None, out: Path | None = None) -> Target:
    """No model is loaded, and no result written."""
    if isinstance(given, str) and is_named(given):
        if step is not None:
            raise UserError(f"A step can be chosen only of a run, and {given} is not one.")
        home = _elsewhere(out or Path(re.sub(r"[^\w.-]+", "-", given)))
        if is_api_model(given):
            check_api_model(given, settings)
            return Target(given, digest([given, settings.api.base_url, settings.api.reasoning_effort]), home)
        require_train_extra()
        from delta_world.engines.model_outline import download_model  # Imports transformers.

        weights = download_model(given.removeprefix(_HUB))
        return Target(given, weights_digest(weights), home, weights)
    path = expand_home(given)
    if not path.is_dir():
        raise UserError(
            f"There is no folder {path}. Name a run, a checkpoint or a model folder,"
            " or else hf:MODEL, anthropic:MODEL or openai:MODEL."
        )
    folder, step = locate(path, step)
    home = folder if out is None or out.resolve() == folder.path.resolve() else _elsewhere(out)
    if not folder.settings.exists():
        _check_is_model(path)
        return Target(str(path), weights_digest(path), home, path)
    step = default_step(folder) if step is None else step
    weights = _weights(folder, step, settings)
    return Target(f"{folder.path}, step {step}", weights_digest(weights), home, weights, folder, step)


def _elsewhere(out: Path) -> RunFolder:
    folder = RunFolder(out)
    if out.is_file():
        raise UserError(f"{out} is a file. Results need a folder.")
    if folder.settings.exists() or (out / _CONFIG).exists():
        raise UserError(
            f"{out} holds another run or model, and the results would pass for its own. Name another folder."
        )
    return folder


def _check_is_model(path: Path) -> None:
    if (path / _CONFIG).is_file():
        return
    if (path / "model" / _CONFIG).is_file():
        raise UserError(f"{path} is not a run or a model folder. Did you mean {path / 'model'}?")
    if any((state / "checkpoint.json").is_file() for state in (path, path / "state")):
        raise UserError(
            f"{path} is away from its run, whose SFT checkpoint it needs. `delta-world export` makes a model."
        )
    raise UserError(f"{path} holds no model: it has neither a run's settings.json nor a model's {_CONFIG}.")


def _weights(run: RunFolder, step: int, settings: Settings) -> Path:
    if (weights := run.weights(step)) is None:
        if kept := run.kept_steps():
            raise UserError(f"The run in {run.path} has no model of step {step}. It has: {', '.join(map(str, kept))}.")
        raise UserError(f"The run in {run.path} has no model: SFT is not done, or it ran with train.save=false.")
    if weights != run.checkpoint_state(step):
        _check_is_model(weights)
        if weights != run.start and (run.start / _CONFIG).is_file() and _identity(weights) != _identity(run.start):
            raise UserError(f"{weights} is of another model than {run.start}: its shape or its vocabulary differs.")
    elif (weights / "nemo.json").exists() and settings.engine.name != "nemo":
        raise UserError(f"Only the nemo engine reads the checkpoint of step {step}. Choose a step that was evaluated.")
    return weights


def _identity(model: Path) -> list[object]:
    config, tokenizer = _read_json(model / _CONFIG), model / "tokenizer.json"
    vocabulary = _read_json(tokenizer).get("model", {}).get("vocab") if tokenizer.exists() else None
    return [vocabulary, *map(config.get, _SHAPE)]


def _read_json(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: it is not a JSON object.") from None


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
    if settings.engine.name == "nemo" and not has_nemo():
        tree["engine"]["name"] = "local"
    return tree


def _answers_here(url: str) -> bool:
    """Only this machine is asked: elsewhere, a stored address may have come to mean anything."""
    with suppress(OSError, ValueError, HTTPException):
        address = urlsplit(url.strip())
        if address.scheme == "http" and address.hostname in _LOOPBACK:
            with closing(HTTPConnection(address.netloc, timeout=_PROBE_S)) as connection:
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200
    return False
