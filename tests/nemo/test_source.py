"""Our configuration and our calls, held against the source of the workers that cannot run on a CPU."""

import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from nemo_lab import require_nemo_rl

from delta_world.core.settings import load_settings
from delta_world.engines.nemo import in_worker, sampler_python
from delta_world.engines.nemo.config import nemo_config
from delta_world.engines.nemo.overrides import OPTIONAL

require_nemo_rl()

NEMO = Path(find_spec("nemo_rl").origin).parent
TRAINER = [NEMO / "models/policy/workers" / f"{name}_policy_worker.py" for name in ("base", "megatron")]
SAMPLER = [NEMO / "models/generation/vllm" / f"{name}.py" for name in ("vllm_worker", "vllm_worker_async")]


def nodes(paths, kind):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def test_what_we_use_inside_the_workers_is_there():
    used = {n.attr for n in nodes([Path(in_worker.__file__)], ast.Attribute) if ast.unparse(n.value) == "worker"}
    assigned = {n.attr for n in nodes(TRAINER, ast.Attribute) if isinstance(n.ctx, ast.Store)}
    in_sampler = {n.name for n in nodes(SAMPLER, ast.FunctionDef)} | {n.attr for n in nodes(SAMPLER, ast.Attribute)}
    assert {"optimizer", "sampling_params", "megatron_bridge"} <= used <= assigned | in_sampler

    def export_call(paths):
        [call] = [n for n in nodes(paths, ast.Call) if ast.unparse(n.func).endswith(".export_hf_weights")]
        return ast.unparse(call).replace("worker.", "self.")

    assert export_call([Path(in_worker.__file__)]) == export_call(TRAINER)


def test_nemo_rl_reads_every_optional_name():
    source = (
        "".join(path.read_text() for path in (NEMO / "models").rglob("*.py"))
        + (NEMO / "algorithms/grpo.py").read_text()
    )
    source += (NEMO / "distributed/virtual_cluster.py").read_text()
    assert [name for names in OPTIONAL.values() for name in names.split() if f'"{name}"' not in source] == []


def test_the_sampler_s_environment_is_named_after_a_class_of_nemo_rl_s(monkeypatch):
    monkeypatch.delenv("NEMO_RL_PY_EXECUTABLES_SYSTEM", raising=False)
    monkeypatch.setenv("NEMO_RL_VENV_DIR", "/opt/ray_venvs")
    environment = Path(sampler_python()).parents[1]
    assert environment.parent == Path("/opt/ray_venvs")
    assert f'"{environment.name}"' in (NEMO / "models/generation/vllm/vllm_generation.py").read_text()


def keys_read(paths, roots):
    """Every `config["a"]["b"]`, as ("a", "b")."""
    for node in nodes(paths, ast.Subscript):
        keys, reads = [], isinstance(node.ctx, ast.Load)
        while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            keys.insert(0, node.slice.value)
            node = node.value
        if keys and reads and ast.unparse(node) in roots:
            yield (*roots[ast.unparse(node)], *keys)


@pytest.mark.parametrize("placement", ["colocated", "own_node"])
def test_the_configuration_has_every_key_that_megatron_s_worker_reads(placement):
    paths = [*TRAINER, *(NEMO / "models/megatron" / f"{n}.py" for n in ("setup", "train", "data", "community_import"))]
    roots = {
        **dict.fromkeys(("config", "cfg", "self.cfg", "policy_cfg"), ()),
        **dict.fromkeys(("megatron_config", "megatron_cfg"), ("megatron_cfg",)),
        "generation_cfg": ("generation",),
    }
    policy = nemo_config(load_settings("h200", overrides=[f"nemo.placement={placement}"]))["policy"]
    tested = {n.left.value for n in nodes(paths, ast.Compare) if isinstance(n.left, ast.Constant)}
    missing = set()
    for keys in keys_read(paths, roots):
        branch = policy
        for key in keys:
            if key not in branch:
                missing.add(key)
                break
            branch = branch[key]
    # Each of these is read only once a feature that we leave off is on.
    assert missing - tested == {"linear_ce_fusion_chunk_size", "loss_weight", "mcore_generation_config"}


def test_our_warnings_stay_off_standard_output_whatever_a_library_does_to_logging():
    code = """
import logging, sys
from delta_world.engines.nemo.workers import import_grpo
import_grpo()
logging.basicConfig(stream=sys.stdout, force=True)
logging.getLogger("delta_world.engines.nemo.deadline").warning("Still starting.")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("", "Still starting.")
