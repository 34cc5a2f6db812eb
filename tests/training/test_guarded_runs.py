"""Faults put into real runs: the guard stops them, and they resume."""

import asyncio
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from lab import TASKS, column, distance, rollouts
from services import metric, running_service

from delta_world.algorithms import get_algorithm
from delta_world.cli import stopping
from delta_world.cli.main import main
from delta_world.core.errors import EngineLost, GuardStop, InfrastructureError
from delta_world.core.formats import read_record, read_rollout_groups, read_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.run_folder import RunFolder
from delta_world.engines import open_engine
from delta_world.engines.local.sampler import LocalSampler
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.monitoring.catalog import METRICS, points
from delta_world.monitoring.findings import read_findings
from delta_world.service import client
from delta_world.training import batches

QUICK = "eval.enabled=false"


def named(run):
    """Without the rules that read an evaluation, which here is of a single instance."""
    found = (finding for finding in read_findings(run) if finding.rule not in ("no_gain", "no_signal"))
    return [(finding.step, finding.rule, finding.level) for finding in found]


def before_sampling(monkeypatch, hook):
    """`await hook(request)` may give another request."""
    sample = LocalSampler.sample

    async def hooked(engine, request):
        return await sample(engine, await hook(request) or request)

    monkeypatch.setattr(LocalSampler, "sample", hooked)


def test_fault_injection_stops_a_run_until_it_is_turned_off(lab, tmp_path, capsys):
    run, plan = RunFolder(tmp_path), ["train.steps=7", "cost.gpus=2", "cost.gpu_hour_price=1800"]
    drill = [*plan, "guard.drill_share=0.06", "guard.resume_hint=Run helm upgrade."]
    assert main(lab.arguments(tmp_path, *drill)) == 3
    printed = capsys.readouterr()
    assert "step 2/7  reward" in printed.out and "corrupted 1  all-fail" in printed.out
    assert "guard: warning (corruption): Step 2" in printed.out
    assert printed.err.endswith("guard.rules.corruption=warn.) Run helm upgrade.\n")
    assert (column(run, "corrupted"), run.last_checkpoint()) == ([0, 1, 0, 1], 4)
    stop = read_findings(run)[-1]
    assert [rollouts(run, 4)[line - 1] for line in stop.lines] == [r for _, r in read_rollouts(run.corrupted(4))] != []
    assert "corruption" in run.report.read_text()
    spent = read_record(run.usage)

    with pytest.raises(GuardStop, match="Step 6 had corrupted"):
        lab.train(tmp_path, *drill)
    lab.train(tmp_path, *plan, *(f"{key}={value}" for key, value in stop.remedy.items()))
    assert named(run) == [(2, "corruption", "warn"), (4, "corruption", "stop"), (6, "corruption", "stop")]
    assert column(run, "step") == list(range(1, 8))
    assert column(run, "spent_s")[3] < spent["spent_s"] < column(run, "spent_s")[4]
    assert column(run, "spent_dollars") == pytest.approx(column(run, "spent_s"))

    shown = [*points(run.read_metrics()[-1], "step"), *points(run.read_evaluations()[-1], "evaluation")]
    stored = {name for name, known in METRICS.items() if known.source != "live"}
    stored = {name for name in stored if not name.startswith(("guide_", "stale_"))}
    assert stored - {point.metric.name for point in shown} == set()

    with pytest.raises(GuardStop, match=r"budget of 0.01 \(cost.max_dollars\), with 7 of 8 steps done"):
        lab.train(tmp_path, *plan, "train.steps=8", "cost.max_dollars=0.01")
    assert len(run.read_metrics()) == 7


def test_the_next_command_after_a_run_of_no_steps_trains_it(lab, tmp_path, capsys):
    lab.train(tmp_path, "train.steps=0", "eval.per_family=2")
    _, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1].partition(": ")[2])
    assert main([*arguments[:-1], "1"]) == 0
    assert re.search(r"data quality \(E\) +[\d.]+ -> [\d.]+  within noise", capsys.readouterr().out)


@pytest.mark.parametrize("arm", ["echo-0.02", "grpo-kl"])
def test_the_update_with_corrupted_rollouts_is_the_update_without_them(lab, tmp_path, arm):
    plan = [f"arm={arm}", "train.steps=1", "guard.drill_share=0.15", "guard.drill_every=1", QUICK]
    run, settings = lab.train(tmp_path / "run", *plan), lab.settings(*plan)
    played = list(read_rollout_groups(run.rollouts(1)))
    assert column(run, "corrupted") == [3]

    def updated(groups, name):
        with closing(open_engine(run.start, settings)) as engine:
            engine.trainer.load_reference(run.start)
            reference = batches.score(engine.trainer, groups, get_algorithm(settings), settings.agent.temperature)
            engine.trainer.update(batches.make_batch(groups, get_algorithm(settings), settings, reference), 1e-4)
            engine.trainer.export(tmp_path / name)
        return tmp_path / name

    without = updated([[rollout for rollout in group if not rollout.corrupted] for group in played], "without")
    # What an unguarded trainer would do: take the garbage for the policy's own failures.
    believed = [[replace(r, corrupted=False, sampler_logprobs=r.trainer_logprobs) for r in group] for group in played]
    assert distance(run.model, without) < 1e-6 < 1e-4 < distance(run.model, updated(believed, "unguarded"))


def test_a_corrupted_evaluation_stops_the_run_and_is_played_again(lab, tmp_path, monkeypatch):
    sample, run = LocalSampler.sample, RunFolder(tmp_path)

    async def spoiled_after_step_1(engine, request):
        turn = await sample(engine, request)
        return replace(turn, logprobs=[-40.0] * len(turn.tokens)) if run.read_metrics() else turn

    with monkeypatch.context() as patch:
        patch.setattr(LocalSampler, "sample", spoiled_after_step_1)
        with pytest.raises(GuardStop, match=r"The evaluation after step 1 had corrupted rollouts: 16 \(100%\)"):
            lab.train(tmp_path, "train.steps=1")
    assert not run.evaluation(1).exists() and not run.summary.exists()
    assert all(rollout.corrupted for _, rollout in read_rollouts(run.evaluation_rollouts(1)))
    lab.train(tmp_path, "train.steps=1")
    assert [(record["corrupted"], record["max_logprob_gap"] < 1e-3) for record in run.read_evaluations()] == [
        (0, True)
    ] * 2


def test_a_trial_goes_on_through_steps_that_are_wholly_corrupted(lab, tmp_path):
    drill = ["guard.drill_share=1", "guard.drill_every=2", "guard.stops=false"]
    run = lab.train(tmp_path, "arm=grpo-kl", "train.steps=3", "train.save=false", QUICK, *drill)
    assert (column(run, "corrupted"), column(run, "loss")[1]) == ([0, 16, 0], None)
    assert named(run) == [(2, "corruption", "warn")]
    assert not {"start", "model", "checkpoints", "evals"} & {entry.name for entry in tmp_path.iterdir()}


def test_a_sampler_at_the_wrong_temperature_is_named_at_step_1(lab, tmp_path, monkeypatch):
    async def hotter(request):
        return replace(request, temperature=request.temperature / 0.6)

    before_sampling(monkeypatch, hotter)
    with pytest.raises(GuardStop, match="samples at temperature 1 "):
        lab.train(tmp_path, "train.steps=5", "guard.rules.corruption=off", QUICK)
    assert named(RunFolder(tmp_path)) == [(1, "gen_kl_error", "warn"), (3, "gen_kl_error", "stop")]


def test_a_lost_engine_fails_the_run_and_keeps_the_steps_before(lab, tmp_path, monkeypatch):
    run = RunFolder(tmp_path)

    async def die(request):
        if run.read_metrics():
            raise EngineLost("The workers are gone.")

    before_sampling(monkeypatch, die)
    with pytest.raises(InfrastructureError, match="workers are gone"):
        lab.train(tmp_path, "train.steps=3", QUICK)
    assert (column(run, "step"), run.last_checkpoint()) == ([1], 1)


def test_a_sampler_that_hangs_is_a_stall(lab, tmp_path, monkeypatch):
    run, hung = RunFolder(tmp_path), []

    async def hang(request):
        if run.read_metrics():
            hung.append(request)
            await asyncio.Event().wait()

    with monkeypatch.context() as patch, pytest.raises(GuardStop, match="waiting on the sampler: 16; on tools: 0"):
        before_sampling(patch, hang)
        patch.setattr(Progress, "idle_s", property(lambda _: 1801 * (len(hung) == 16)))
        lab.train(tmp_path, "train.steps=2", QUICK)
    lab.train(tmp_path, "train.steps=2", QUICK)
    assert (named(run), column(run, "step")) == ([(1, "stall", "stop")], [1, 2])


STUCK = """
import sys, threading
from delta_world.cli.main import main
from delta_world.core.progress import Progress
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.monitoring import watchdog

def update(*_):
    Progress.idle_s = 1801
    threading.Event().wait()

LocalTrainer.update, watchdog.GRACE_S = update, 1
sys.exit(main())
"""


def test_a_warm_start_that_is_stuck_in_the_engine_is_a_stall(lab, tmp_path):
    command = [sys.executable, "-c", STUCK, *lab.arguments(tmp_path, "train.start=")]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 3, ended.stderr
    assert "state: warm start" in ended.stderr
    assert named(RunFolder(tmp_path)) == [(0, "stall", "stop")]
    assert read_record(RunFolder(tmp_path).usage)["spent_s"] > 0


def test_the_report_tells_of_a_signal_before_a_long_update_returns(lab, tmp_path, monkeypatch):
    run, told = RunFolder(tmp_path), []

    def endless(*_):
        os.kill(os.getpid(), signal.SIGTERM)
        deadline = time.monotonic() + 60
        while not told and time.monotonic() < deadline:
            told.extend(re.findall("interrupted by a signal before step 1", run.report.read_text(encoding="utf-8")))
            time.sleep(0.2)

    monkeypatch.setattr(LocalTrainer, "update", endless)
    monkeypatch.setattr(stopping, "_GRACE_S", 120)
    assert main(lab.arguments(tmp_path, "train.steps=1")) == 128 + signal.SIGTERM
    assert told


def test_the_next_steps_task_is_built_while_the_trainer_is_busy(lab, tmp_path, monkeypatch):
    connect, update, built, waited = client.connect, LocalTrainer.update, threading.Event(), []

    @asynccontextmanager
    async def watched_connect(settings):
        async def open_episode(task):
            episode = await environment.open(task)
            call = episode.call

            async def watched_call(made):
                result = await call(made)
                if task == TASKS[1] and not result.error:
                    built.set()
                return result

            episode.call = watched_call
            return episode

        async with connect(settings) as environment:
            yield SimpleNamespace(open=open_episode)

    monkeypatch.setattr(client, "connect", watched_connect)
    monkeypatch.setattr(LocalTrainer, "update", lambda *given: waited.append(built.wait(120)) or update(*given))
    run = lab.train(tmp_path, "train.steps=2", "train.prompts=1", QUICK)
    assert (waited, column(run, "episodes")) == ([True, True], [8, 8])


@pytest.mark.skipif(not os.environ.get("DELTA_WORLD_TEST_LONG"), reason="starts two services: DELTA_WORLD_TEST_LONG=1")
def test_killing_one_of_two_services_in_a_step_loses_no_episode_and_changes_no_reward(lab, tmp_path, monkeypatch):
    calm = lab.train(tmp_path / "calm", "train.steps=1", QUICK)
    first_turns = {rollout.roles.index(Role.ACTION) for rollout in rollouts(calm, 1)}
    with ExitStack() as stack:
        services = [stack.enter_context(running_service(tmp_path / name, heap_mb=1024)) for name in "ab"]

        async def kill_after_a_tool_result(request):
            if len(request.tokens) not in first_turns and all(s.process.poll() is None for s in services):
                busiest = max(services, key=lambda service: metric(service.url, "open_episodes"))
                busiest.process.kill()
                busiest.process.wait()

        before_sampling(monkeypatch, kill_after_a_tool_result)
        run = lab.train(tmp_path / "run", "train.steps=1", QUICK, f"workspace.url={','.join(s.url for s in services)}")
    assert column(run, "environment_errors") == [0] < column(run, "retries")
    assert [(r.tokens, r.reward) for r in rollouts(run, 1)] == [(r.tokens, r.reward) for r in rollouts(calm, 1)]
