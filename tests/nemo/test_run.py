"""The commands, on real Spark and the real NeMo RL, with the sampler on a Ray node of its own."""

import asyncio
import json
import signal
import subprocess
from contextlib import contextmanager
from itertools import groupby

import lab
from lab import RECIPE, column, distance, write_undecided_model
from nemo_lab import Calls, require_nemo_rl
from safetensors.torch import load_file, save_file
from services import COMMAND

from delta_world.core.formats import read_record
from delta_world.core.run_folder import RunFolder
from delta_world.training.tiny import write_tiny_model

require_nemo_rl(ray=True)

STEPS = 6


def write_forgetful_model(folder, *arguments, **options):
    """On a CPU, the transformers that NeMo RL pins miscounts what Mamba remembers for longer than a chunk."""
    write_tiny_model(folder, *arguments, **options)
    weights = load_file(folder / "model.safetensors")
    weights |= {name: weight * 0 + 1 for name, weight in weights.items() if name.endswith(("dt_bias", "A_log"))}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def add_remote_code(folder):
    """As the real model has, which NeMo RL's workers run."""
    code = "from transformers import NemotronHConfig\n\nclass Config(NemotronHConfig):\n    pass\n"
    (folder / "configuration_tiny.py").write_text(code)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoConfig": "configuration_tiny.Config"}}))


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_a_run_trains_stops_resumes_and_exports(service_url, tmp_path, monkeypatch):
    calls, run, config = Calls(tmp_path / "calls.jsonl"), RunFolder(tmp_path / "run"), tmp_path / "recipe.json"
    monkeypatch.setenv("DELTA_WORLD_STAND_IN_CALLS", str(calls.path))
    monkeypatch.setattr(lab, "write_tiny_model", write_forgetful_model)
    model = asyncio.run(write_undecided_model(tmp_path, service_url))
    add_remote_code(model)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "only-on-the-trainer"))
    config.write_text(json.dumps(RECIPE | {"model": {"name": str(model)}, "workspace": {"url": service_url}}))
    settings = ["engine.name=nemo", "nemo.placement=own_node", f"nemo.log_file={tmp_path}/nemo.log", "doctor.skip=gpus"]
    settings += ["warm_start.epochs=2", "train.checkpoint_every=1", "train.warmup_steps=2", "train.rollouts=6"]
    train = ["train", "--json", "--arm=grpo-kl", f"--steps={STEPS}", f"--config={config}", f"--out={run.path}"]
    train += [f"--set={setting}" for setting in settings]

    with started("join", "localhost", "--rejoin=3600") as sampler, (tmp_path / "said").open("w") as said:
        with started(*train, stderr=said) as first:
            assert any(json.loads(line).get("step") == 3 for line in first.stdout), (tmp_path / "said").read_text()
            first.send_signal(signal.SIGTERM)
            assert first.wait() == 128 + signal.SIGTERM
        assert "The trainer has gone\n" in sampler.stdout
        before, done = calls.take(), run.last_checkpoint()
        with started(*train, stderr=said) as second:
            events = [json.loads(line) for line in second.stdout]
            assert second.wait() == 0, (tmp_path / "said").read_text()
        assert "The trainer has gone\n" in sampler.stdout
        after = calls.take()

    assert 2 <= done < STEPS
    assert [event["step"] for event in events if event["event"] == "step"] == list(range(done + 1, STEPS + 1))
    assert column(run, "step") == list(range(1, STEPS + 1))
    assert max(column(run, "max_logprob_gap")) < 1e-3
    assert min(column(run, "kl_loss")) > 0
    assert read_record(run.summary)["environment_errors"] == 0
    assert distance(run.model, run.checkpoint_model(STEPS)) == 0 < distance(run.model, run.start)

    rates = [rate for rate, _ in groupby(call["rate"] for call in after if call["method"] == "train")]
    assert rates == column(run, "learning_rate")[done:]
    [resumed] = [call for call in after if call["method"] == "load_checkpoint"]
    assert resumed["weights_path"] == str(run.checkpoint_state(done) / "weights")
    for attempt in (before, after):
        assert sorted(call["role"] for call in attempt if call["method"] == "__init__") == ["sampler", "trainer"]
        assert {(call["role"], call["on_head"]) for call in attempt} == {("trainer", True), ("sampler", False)}
    assert {"only-on" in call["modules"] for call in after if "modules" in call} == {False}
    assert (run.model / "configuration_tiny.py").exists()
    # The one line that Ray's C++ prints where there is no network.
    ours = [line for line in (tmp_path / "said").read_text().splitlines() if "network_util.cc" not in line]
    assert not [line for line in ours if any(word in line for word in ("pid=", "INFO", "WARNING", "▶", "raylet"))]
    assert "stand-in:" in (tmp_path / "nemo.log").read_text()

    with started("export", run.path, f"--step={STEPS - 1}", f"--out={tmp_path}/earlier") as export:
        assert export.wait() == 0
    assert distance(tmp_path / "earlier", run.model) > 0 < distance(tmp_path / "earlier", run.start)
    assert {file.name for file in (tmp_path / "earlier").iterdir()} == {file.name for file in run.model.iterdir()}


def test_a_sampler_s_machine_gives_up_when_no_trainer_comes():
    with started("join", "localhost:1", "--wait=0", stderr=subprocess.PIPE) as sampler:
        assert (sampler.wait(), sampler.stderr.read()) == (
            1,
            "delta-world: No trainer answered at localhost:1 within 0 s.\n",
        )
