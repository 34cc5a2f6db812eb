"""Whole runs and diagnoses, with a server as the sampler."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from engine_models import mixed_batch, multi_turn_gap, random_prompts, write_model
from lab import column, distance
from vllm_stand_in import StandIn, proxy_python

from delta_world.cli.main import main
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import read_record
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.engines import open_engine
from delta_world.engines.vllm.api import Api
from delta_world.engines.vllm.options import server_command, server_environment
from delta_world.preflight.diagnose import diagnose
from delta_world.preflight.diagnose.verdict import STUDY_ROWS
from delta_world.workflows.train import train

PATIENT = "sampler.timeout_s=850"
BRIEF = ["train.steps=2", "train.rollouts=4", "eval.enabled=false"]


def servers():
    """The vLLM processes that this one started, without their keepers."""
    children = [child for child in psutil.Process().children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE]
    lines = {child: " ".join(child.cmdline()) for child in children}
    return {child for child, line in lines.items() if "vllm.entrypoints" in line and "child_process.py" not in line}


def test_a_running_server_agrees_with_the_trainer_before_and_after_updates(lab, server_url, tmp_path, capsys):
    changes = [*BRIEF, "agent.temperature=0.8", "doctor.skip=", "doctor.episodes=2", "sampler.prefill_chunk=32"]
    run = lab.train(tmp_path, f"sampler.url={server_url}", "engine.micro_batch_tokens=768", *changes)
    assert "check transfer  ok" in capsys.readouterr().out
    assert distance(run.model, run.start) > 1e-4
    assert max(column(run, "max_logprob_gap")) < 1e-3
    assert sum(column(run, "environment_errors")) == 0


@pytest.mark.parametrize("kind", ["stand_in", "real"])
def test_a_server_of_our_own_is_survived_when_killed_mid_step(lab, kind, request, tmp_path, monkeypatch, caplog):
    real = kind == "real"
    python = (
        request.getfixturevalue("real_python") if real else proxy_python(tmp_path, request.getfixturevalue(kind).url)
    )
    run, others, sample, answered = RunFolder(tmp_path / "run"), servers(), Api.sample, []

    async def sample_and_kill(*arguments):
        turn = await sample(*arguments)
        if run.read_metrics():
            answered.append(turn)
            if len(answered) == 5:
                [server] = servers() - others
                server.kill()
        return turn

    monkeypatch.setattr(Api, "sample", sample_and_kill)
    weights = f"sampler.weights_dir={tmp_path / 'weights'}"
    lab.train(run.path, f"sampler.python={python}", PATIENT, weights, *BRIEF)
    assert caplog.text.count("Starting vLLM again") == 1
    assert column(run, "environment_errors") == column(run, "retries") == [0, 0]
    assert max(column(run, "max_logprob_gap")) < 1e-3
    assert servers() == others and list((tmp_path / "weights").iterdir()) == []


def test_every_server_gets_its_model_by_one_path_so_that_compiled_kernels_are_reused(lab, stand_in, synced, tmp_path):
    settings, others = lab.settings(f"sampler.python={proxy_python(tmp_path, stand_in.url)}"), servers()
    for _ in range(2):
        synced(lab.s0.start, settings)
    first, second = (server.cmdline() for server in servers() - others)
    assert first[first.index("serve") + 1] == second[second.index("serve") + 1]


@pytest.mark.parametrize("kind", ["stand_in", "real"])
async def test_tied_embeddings_reach_the_output_layer(kind, request, tmp_path):
    shape = {"hidden_size": 128, "head_dim": 32, "logits_scaling": 1.0}
    model = write_model(tmp_path / "model", "granite", tie_word_embeddings=True, **shape)
    with closing(StandIn(write_model(tmp_path / "untied", "granite", tie_word_embeddings=False, **shape))) as server:
        python = request.getfixturevalue("real_python") if kind == "real" else proxy_python(tmp_path, server.url)
        settings = load_settings(overrides=[f"sampler.python={python}", PATIENT, "engine.device=cpu"])
        with closing(open_engine(model, settings)) as engine:
            for _ in range(2):
                engine.sampler.sync_weights()
                assert await multi_turn_gap(engine, random_prompts((2, 19)), turns=2, new_tokens=5) < 1e-3
                engine.trainer.update(mixed_batch(engine.trainer), 1e-2)
            assert engine.trainer.model.lm_head.weight is engine.trainer.model.get_input_embeddings().weight
            assert engine.trainer.model.config.tie_word_embeddings


async def in_this_process(_name, arguments, log):
    """A launcher that saves each row the import of torch."""
    _, _, config, _, out = arguments
    try:
        await train(load_settings(config=config), Path(out), Progress())
    except InfrastructureError as error:
        log.write_text(f"delta-world: {error}\n")
        return 1
    return 0


def test_a_nan_from_the_server_is_a_corrupted_rollout_in_a_step_and_in_an_evaluation(lab, stand_in, tmp_path):
    run, unspoiled = RunFolder(tmp_path), {(0, 0), (1, 0)}  # The first evaluation, and the step after it.

    def spoil(_body, answer):
        stage = len(run.read_evaluations()), len(run.read_metrics())
        if stage not in unspoiled:
            return web.json_response(answer)
        unspoiled.remove(stage)
        error = {"message": "Out of range float values are not JSON compliant: nan", "type": "BadRequestError"}
        return web.json_response({"error": error}, status=400)

    stand_in.spoil = spoil
    lab.train(tmp_path, f"sampler.url={stand_in.url}", "train.steps=1", "eval.samples=12", "train.rollouts=6")
    [step], [start, final] = run.read_metrics(), run.read_evaluations()
    assert [
        (record["corrupted"], record["environment_errors"], record["retries"]) for record in (start, step, final)
    ] == [(1, 0, 0), (1, 0, 0), (0, 0, 0)]
    json.dumps([step, start], allow_nan=False)
    assert "NaN" not in run.report.read_text().partition("</main>")[0]


def test_diagnose_survives_a_crash_finds_the_setting_and_resumes(lab, stand_in, tmp_path, capsys):
    python = proxy_python(tmp_path, stand_in.url, corrupt_under="--no-enforce-eager", crash_under="FULL_DECODE_ONLY")
    overrides = [f"sampler.python={python}", "agent.temperature=0.6", "agent.max_turns=2", "train.rollouts=3"]
    out, launched = tmp_path / "diagnosis", []

    def run(numbers, steps):
        async def launch(name, *rest):
            launched.append(name)
            return await in_this_process(name, *rest)

        rows = [STUDY_ROWS[number - 1] for number in numbers]
        return asyncio.run(diagnose(lab.settings(*overrides), out, Progress(), rows=rows, steps=steps, launch=launch))

    found = run([1, 5, 3, 7], steps=1)
    assert [verdict.verdict for verdict in found.verdicts] == ["corrupt", "corrupt", "crashed", "clean"]
    assert (found.causes, found.recommended.number) == (["sampler.eager=false"], 7)
    assert "Row 5 crashed: The vLLM server failed" in capsys.readouterr().out

    run([1, 7], steps=1)
    run([7], steps=2)
    assert launched == ["row-1-1", "row-5-1", "row-3-1", "row-7-1", "row-7-2"]
    assert not any(out.rglob("*.safetensors")) and not any(out.rglob("evals/*"))

    capsys.readouterr()
    assert main(["diagnose", *lab.arguments(out, *overrides)[1:], "--row=7", "--steps=2", "--json"]) == 0
    *rows, conclusion = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(row["row"], row["steps"], row["rollouts"]) for row in rows] == [
        (1, 1, 6),
        (3, 1, 6),
        (5, 0, 0),
        (7, 2, 12),
    ]
    assert rows[0]["max_logprob_gap"] > 10 > 1e-3 > rows[3]["max_logprob_gap"]
    assert conclusion["settings"]["sampler.eager"] is True

    assert main(["diagnose", *lab.arguments(out, *overrides, "agent.temperature=1")[1:]]) == 2
    assert "other settings: agent.temperature (0.6 -> 1.0)" in capsys.readouterr().err


def test_diagnose_makes_the_sft_checkpoint_once_if_none_is_given(lab, stand_in, tmp_path):
    python = f"sampler.python={proxy_python(tmp_path, stand_in.url)}"
    settings = lab.settings(python, "train.start=", "warm_start.epochs=1", "train.rollouts=2")
    out = tmp_path / "diagnosis"
    for rows in (STUDY_ROWS[6:], STUDY_ROWS[5:]):
        found = asyncio.run(diagnose(settings, out, Progress(), rows=rows, steps=1, launch=in_this_process))
    assert [verdict.verdict for verdict in found.verdicts] == ["inconclusive", "clean"]
    assert {read_record(run)["train"]["start"] for run in out.glob("row-*/settings.json")} == {
        str(out / "s0" / "start")
    }


@pytest.mark.timeout(1800)
def test_the_command_singles_out_prefix_caching_on_real_vllm(lab, real_url, tmp_path):
    python = proxy_python(tmp_path, real_url, corrupt_under="--enable-prefix-caching")
    arguments = lab.arguments(tmp_path / "diagnosis", f"sampler.python={python}", "agent.temperature=0.6")[1:]
    command = [sys.executable, "-m", "delta_world", "diagnose", *arguments, "--json"]
    *rows, conclusion = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    assert [row["verdict"] for row in rows] == ["corrupt", "clean", "clean", "corrupt", "clean", "clean", "clean"]
    assert conclusion["causes"] == ["sampler.prefix_caching=true"]
    clean = [row for row in rows if row["verdict"] == "clean"]
    assert max(row["max_logprob_gap"] for row in clean) < 1e-3
    assert conclusion["recommended"] == min(clean, key=lambda row: row["step_s"])["row"]


READ_OPTIONS = """
import json, sys
from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = make_arg_parser(FlexibleArgumentParser())
for read in map(parser.parse_args, json.loads(sys.argv[1])):
    mode, backend = read.compilation_config.cudagraph_mode, read.compilation_config.backend
    graphs = "off" if read.enforce_eager else mode.name if mode else "eager" if backend == "eager" else "on"
    print("row", read.enable_prefix_caching, read.max_num_batched_tokens, graphs)
"""


def test_real_vllm_reads_each_row_as_the_study_meant_it(real_python, tmp_path):
    rows = [[f"sampler.{key}={value}" for key, value in row.sampler.items()] for row in STUDY_ROWS]
    settings = [load_settings(overrides=[f"sampler.python={real_python}", *row]) for row in rows]
    options = [server_command(each, tmp_path, 8000, gpu=0)[4:] for each in settings]
    command = [real_python, "-c", READ_OPTIONS, json.dumps(options)]
    printed = subprocess.check_output(command, text=True, env=server_environment(settings[0], None))
    assert [line[4:] for line in printed.splitlines() if line.startswith("row ")] == [
        "True 2048 on",
        "False 2048 on",
        "False 8192 on",
        "True 8192 on",
        "False 2048 FULL_DECODE_ONLY",
        "False 2048 eager",
        "False 2048 off",
    ]
