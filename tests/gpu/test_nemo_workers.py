"""The commands on NeMo RL's real Megatron and vLLM workers, a GPU and real Spark. Each test takes minutes."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from engine_models import everything
from lab import column, distance
from scripted import SMOLLM
from services import COMMAND

from delta_world.core.engine import Batch, Example
from delta_world.core.errors import GuardStop
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.engines import open_engine
from delta_world.engines.nemo import sampler_python
from delta_world.engines.vllm.options import find_vllm
from delta_world.evaluation.compare import compare
from delta_world.training.checks import find_start_model

if not (torch.cuda.is_available() and find_spec("nemo_rl")):
    pytest.skip("needs a GPU and NeMo RL 0.7: see docs/development.md", allow_module_level=True)
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.skip("starts Ray, so it runs only through scripts/test-nemo", allow_module_level=True)

REPAIRED = find_vllm(sampler_python()).full_graphs_safe
repaired = pytest.mark.skipif(not REPAIRED, reason="needs a repaired vLLM")
unrepaired = pytest.mark.skipif(REPAIRED, reason="needs vLLM 0.20 as NeMo RL ships it")

# Little memory, so that tests can share a GPU.
NEMO = [
    "engine.name=nemo",
    "engine.micro_batch_tokens=8192",
    "nemo.policy.megatron_cfg.attention_backend=fused",
    "nemo.policy.refit_buffer_size_gb=1",
    "nemo.policy.generation.vllm_cfg.gpu_memory_utilization=0.02",
    f"nemo.policy.generation.vllm_kwargs.kv_cache_memory_bytes={2**30}",
    "doctor.skip=disk",
]
FAST = ["sampler.eager=false", "sampler.prefix_caching=true", "sampler.prefill_chunk=4096"]
# The tiny model's prompts are an eighth of the study's, and so is this chunk.
SMALL_CHUNKS = ["sampler.eager=false", "sampler.prefill_chunk=256"]


@pytest.fixture
def command(service_url, tmp_path):
    def make(*arguments, settings=()):
        given = [*NEMO, f"workspace.url={service_url}", f"nemo.log_file={tmp_path}/nemo.log", *settings]
        return [*COMMAND, *map(str, arguments), "--json", *(f"--set={setting}" for setting in given)]

    return make


@pytest.fixture
def s0(command, tmp_path):
    """A tiny model that plays whole episodes. Set DELTA_WORLD_TEST_S0 to one, to save training it."""
    if given := os.environ.get("DELTA_WORLD_TEST_S0"):
        return Path(given)
    assert run(command("train", "--steps=0", "--out", tmp_path / "s0", settings=["eval.enabled=false"]))[0] == 0
    return tmp_path / "s0"


def run(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def test_a_load_and_a_reset_repeat_the_same_updates(s0, tmp_path):
    """Adam's first step is as large whatever the gradient, so lost or leftover moments change what follows."""
    model, settings = (
        find_start_model(s0),
        load_settings("cpu", overrides=[*NEMO, f"nemo.log_file={tmp_path}/nemo.log"]),
    )
    texts = np.random.default_rng(0).integers(100, size=(3, 256))

    def learn(*lessons):
        for lesson in lessons:
            engine.trainer.update(Batch([Example.supervised(texts[lesson], (np.arange(256) > 0) / 255)], 1.0), 1e-3)
        return np.concatenate(engine.trainer.score([everything(text) for text in texts], 1.0))

    with closing(open_engine(model, settings)) as engine:
        saved = learn(0, 1)
        engine.trainer.save(tmp_path / "state")
        final = learn(2)
        engine.trainer.load(tmp_path / "state")
        loaded, resumed = learn(), learn(2)
        engine.trainer.reset(model, settings.optimizer)
        repeated = learn(0, 1)
    step, *errors = (
        abs(a - b).mean() for a, b in ((final, saved), (loaded, saved), (resumed, final), (repeated, saved))
    )
    print(f"a step moves log-probabilities by {step}; the errors are {errors}")
    assert max(errors) < step / 10


@unrepaired
def test_diagnose_names_cuda_graphs(command, s0, tmp_path):
    rows = ["--row=eager=false,prefill_chunk=256", "--row=prefill_chunk=256", "--steps=20"]
    status, records = run(command("diagnose", "--start", s0, "--out", tmp_path / "diagnosis", *rows))
    assert (status, records[-1]["causes"]) == (0, ["sampler.eager=false"])
    assert records[-1]["settings"]["sampler.eager"] is True


@unrepaired
@pytest.mark.parametrize("attempt", range(3))
def test_doctor_provokes_the_corruption(command, tmp_path, attempt):
    script = Path(__file__).parents[2] / "benchmarks" / "random_model.py"
    tokenizer = os.environ.get("DELTA_WORLD_TEST_TOKENIZER", SMOLLM)
    subprocess.run(
        [sys.executable, script, tmp_path / "model", "--shape=shallow", "--tokenizer", tokenizer], check=True
    )
    settings = [f"model.name={tmp_path}/model", "sampler.eager=false", "sampler.unsafe_graphs=true"]
    status, checks = run(command("doctor", "--preset=h200", settings=settings))
    assert status != 0
    assert (checks[-1]["check"], checks[-1]["status"]) == ("agreement", "failed")
    assert "corrupts rollouts" in checks[-1]["detail"]


@unrepaired
def test_the_guard_stops_a_run_that_skipped_doctor(command, s0, tmp_path):
    settings = [*SMALL_CHUNKS, "sampler.unsafe_graphs=true", "doctor.skip=disk,rehearsal", "eval.per_family=4"]
    status, records = run(command("train", "--start", s0, "--steps=10", "--out", tmp_path / "run", settings=settings))
    assert status == GuardStop.EXIT_CODE
    assert ("corruption", "stop") in [(r["rule"], r["level"]) for r in records if r["event"] == "finding"]


@pytest.mark.parametrize("sampler", [pytest.param(FAST, marks=repaired), SMALL_CHUNKS], ids=["fast", "small-chunks"])
def test_a_run_with_graphs_is_clean_through_a_kill_and_a_resume(command, s0, tmp_path, sampler):
    """On an unrepaired vLLM, this is the fallback to piecewise graphs."""
    folder = RunFolder(tmp_path / "run")
    settings = [*sampler, "train.checkpoint_every=2", "train.updates_per_step=1", "eval.per_family=4"]
    train = command("train", "--arm=grpo-kl", "--start", s0, "--steps=14", "--out", folder.path, settings=settings)
    with subprocess.Popen(train, stdout=subprocess.PIPE, text=True) as first:
        assert any(json.loads(line).get("step") == 7 for line in first.stdout)
        children = psutil.Process(first.pid).children(recursive=True)
        workers = [child for child in children if child.name().startswith(("VLLM::", "ray::Megatron", "ray::Vllm"))]
        first.kill()
    _, alive = psutil.wait_procs(workers, timeout=60)
    orphans = [process.name() for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    status, records = run(train)
    assert (status, [r["step"] for r in records if r["event"] == "step"]) == (0, list(range(7, 15)))
    assert sum(column(folder, "episodes")) - sum(column(folder, "environment_errors")) >= 2000
    assert sum(record["corrupted"] for record in folder.read_metrics() + folder.read_evaluations()) == 0
    # The penalty is 0 only at the start, so the resumed run has the trained weights and the first reference.
    penalties = column(folder, "kl_loss")
    assert penalties[6] > 5 * penalties[0]
    assert distance(folder.model, folder.checkpoint_model(14)) == 0 < distance(folder.model, folder.start)
    assert workers and orphans == []


@pytest.fixture(params=["two-gpus", "two-processes"])
def own_sampler(request):
    """NeMo RL's sampler on a second GPU, or a vLLM server beside the local engine on one."""
    if request.param == "two-gpus":
        return ["nemo.placement=own_gpu"] if torch.cuda.device_count() > 1 else pytest.skip("needs two GPUs")
    python = os.environ.get("DELTA_WORLD_TEST_VLLM") or pytest.skip("needs DELTA_WORLD_TEST_VLLM, a Python with vLLM")
    return ["engine.name=local", f"sampler.python={python}", "sampler.gpu_memory=0.1"]


def test_overlapped_runs_end_within_the_noise_of_synchronous_ones(command, s0, tmp_path, own_sampler):
    """Six runs. On one GPU the two sides slow each other, so the gain to expect on two is computed from the phases."""
    runs = {overlap: [RunFolder(tmp_path / f"{overlap}-{seed}") for seed in range(3)] for overlap in (False, True)}
    for overlap, folders in runs.items():
        for seed, folder in enumerate(folders):
            train = ["train", "--start", s0, "--steps=30", f"--seed={seed}", "--out", folder.path]
            assert run(command(*train, settings=[*own_sampler, f"train.overlap={overlap}"]))[0] == 0
    in_turn, overlapped = ([line for own in folders for line in own.read_metrics()] for folders in runs.values())

    def total(lines, *names):
        return sum(line[name] for line in lines for name in names)

    hidden = sum(min(line["rollout_s"], line["score_s"] + line["update_s"]) for line in in_turn) * 9 / 10
    before, after = total(in_turn, "step_s"), total(overlapped, "step_s")
    print(f"speed-up: {before / after:.2f} measured, {before / (before - hidden):.2f} computed for two GPUs")
    assert (total(overlapped, "staleness"), total(overlapped, "corrupted")) == (3 * 27, 0)
    assert total(overlapped, "rollout_wait_s") < total(overlapped, "rollout_s")
    [difference] = compare([folder.path for folders in runs.values() for folder in folders]).differences
    print(difference)
    assert difference["within_noise"]


def test_a_planted_corruption_stops_an_overlapped_run_and_it_resumes(command, s0, tmp_path, own_sampler):
    folder, settings = RunFolder(tmp_path / "run"), [*own_sampler, "train.overlap=true", "eval.per_family=4"]
    train = ["train", "--start", s0, "--steps=14", "--out", folder.path]
    assert run(command(*train, settings=[*settings, "guard.drill_share=0.06"]))[0] == GuardStop.EXIT_CODE
    assert [bool(count) for count in column(folder, "corrupted")] == [False, True, False, True]
    assert run(command(*train, settings=settings))[0] == 0
    assert column(folder, "staleness") == [0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1]
    assert not any(column(folder, "corrupted")[4:])
