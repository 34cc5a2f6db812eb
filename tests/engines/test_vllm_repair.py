"""The repair of vLLM 0.20, and the graphs that each vLLM gets. tests/gpu has both on the real one."""

import runpy
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest
import torch

from delta_world.core.settings import load_settings
from delta_world.engines import vllm_repair
from delta_world.engines.nemo.config import nemo_config
from delta_world.engines.vllm.options import find_vllm
from delta_world.preflight.diagnose import _row_settings
from delta_world.preflight.diagnose.verdict import STUDY_ROWS, Result

PIECEWISE = {"cudagraph_mode": "PIECEWISE"}
FULL = {"on": None, "decode_only": {"cudagraph_mode": "FULL_DECODE_ONLY"}, "eager_backend": {"backend": "eager"}}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives NeMo RL's sampler a vLLM of two files, and the path of its Mamba backend."""

    def make(version):
        backend = tmp_path / "vllm" / vllm_repair.BACKEND
        backend.parent.mkdir(parents=True)
        backend.write_text(
            "def split_decodes_and_prefills(batch, **options):\n    return batch.is_prefilling, options\n"
        )
        (tmp_path / "vllm/__init__.py").write_text("raise SystemExit('vLLM takes long to import')")
        (tmp_path / "vllm/_version.py").write_text(f"__version__ = {version!r}")
        return backend

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("NEMO_RL_PY_EXECUTABLES_SYSTEM", "1")
    find_vllm.cache_clear()
    yield make
    find_vllm.cache_clear()


def repair():
    find_vllm.cache_clear()
    return subprocess.run([sys.executable, "-P", vllm_repair.__file__], capture_output=True, text=True)


def compilation(settings):
    return nemo_config(settings)["policy"]["generation"]["vllm_kwargs"].get("compilation_config")


def graphs(*overrides):
    modes = {mode: ["sampler.eager=false", f"sampler.graphs={mode}", *overrides] for mode in FULL}
    return {mode: compilation(load_settings("h200", overrides=given)) for mode, given in modes.items()}


def test_full_graphs_wait_for_the_repair_except_in_a_diagnosis(install, tmp_path):
    backend = install("0.20.0")
    assert graphs() == dict.fromkeys(FULL, PIECEWISE)
    for row in STUDY_ROWS[:6]:
        assert compilation(_row_settings(load_settings("h200"), Result(1, row, []), 1, tmp_path)) == FULL[row.graphs]
    assert [repair().returncode for _ in range(2)] == [0, 0]
    assert backend.read_text().count(vllm_repair.REPAIR) == 1
    assert graphs() == FULL
    assert graphs("sampler.prefill_chunk=64") == dict.fromkeys(FULL, PIECEWISE)


@pytest.mark.parametrize(
    ("version", "status", "safe"), [("0.22.0", 0, True), ("1.0.0rc1", 0, True), ("0.21.1", 1, False)]
)
def test_another_vllm_is_left_as_it_is(install, version, status, safe):
    backend = install(version)
    before = backend.read_text()
    assert (repair().returncode, backend.read_text()) == (status, before)
    assert graphs() == (FULL if safe else dict.fromkeys(FULL, PIECEWISE))


def test_a_vllm_that_cannot_be_found_gets_piecewise_graphs(install, tmp_path, monkeypatch):
    monkeypatch.delenv("NEMO_RL_PY_EXECUTABLES_SYSTEM")
    monkeypatch.setenv("NEMO_RL_VENV_DIR", str(tmp_path))
    assert graphs() == dict.fromkeys(FULL, PIECEWISE)


@dataclass
class Metadata:
    query_start_loc_cpu: torch.Tensor
    seq_lens_cpu_upper_bound: torch.Tensor
    is_prefilling: torch.Tensor
    replace = replace


def test_only_rows_that_a_decode_graph_cannot_run_stay_prefills(install):
    backend = install("0.20.0")
    repair()
    # New tokens, all tokens and the flag of: a decode, a last token of a prompt, a chunk, a first token, and padding.
    new, lengths, flags = torch.tensor([(1, 90, 0), (1, 2049, 1), (7, 500, 1), (1, 1, 1), (0, 0, 1)]).T
    batch = Metadata(torch.cat([torch.zeros(1), new.cumsum(0)]), lengths, flags.bool())
    repaired, options = runpy.run_path(str(backend))["split_decodes_and_prefills"](batch, decode_threshold=1)
    assert (repaired.tolist(), options) == ([False, False, True, True, False], {"decode_threshold": 1})
    assert batch.is_prefilling.tolist() == [False, True, True, True, True]
