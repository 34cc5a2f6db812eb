"""What the tests of the nemo engine share."""

import json
import os
import socket
from importlib.util import find_spec

import pytest
import transformers
from engine_models import write_model

from delta_world.core.settings import load_settings

STOP = 2


def write_chat_model(folder, seed=0):
    """Its turns end at `STOP`. In the transformers that NeMo RL pins, padding changes Mamba's output on a CPU."""
    architecture = "granite" if find_spec("nemo_rl") else "nemotron_h"
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_model(folder, architecture, seed))
    tokenizer.eos_token = f"w{STOP}"
    tokenizer.save_pretrained(folder)
    return folder


def nemo_settings(*overrides):
    limits = ["agent.max_new_tokens=8", "agent.context_tokens=200", "engine.micro_batch_tokens=1"]
    return load_settings(overrides=["engine.name=nemo", *limits, *overrides])


def require_nemo_rl(ray=False):
    """Call it at the top of a test module."""
    if find_spec("nemo_rl") is None:
        pytest.skip("needs NeMo RL 0.7, which no registry has: see docs/development.md", allow_module_level=True)
    isolated = [name for _, name in socket.if_nameindex()] == ["lo"]
    if ray and not (isolated and "nemo_stand_ins" in os.environ.get("PYTHONPATH", "")):
        pytest.skip("starts Ray, so it runs only through scripts/test-nemo", allow_module_level=True)


class Calls:
    """What the stand-in workers were asked."""

    def __init__(self, path):
        self.path = path
        self.fault = path.with_name(f"{path.name}.fault")

    def take(self):
        """The calls since the last look."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.path.write_text("")
        return [json.loads(line) for line in lines]
