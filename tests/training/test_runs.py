"""Whole runs of a real tiny model. The last two are on real Spark."""

import json
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager
from statistics import fmean
from types import SimpleNamespace

import psutil
import pytest
from lab import RECIPE, TASKS, column, distance, rollouts
from services import COMMAND

from delta_world.cli import stopping
from delta_world.cli.main import main
from delta_world.core.errors import GuardStop, InfrastructureError, UserError
from delta_world.core.formats import read_log, read_record, read_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.run_folder import RunFolder
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.service import client


@pytest.fixture(scope="module")
def arms(lab, tmp_path_factory):
    return {
        arm: lab.train(tmp_path_factory.mktemp(arm), f"arm={arm}", "train.steps=12") for arm in ("grpo", "echo-0.02")
    }


def stamps(run):
    return {path: path.stat().st_mtime_ns for path in run.path.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("arm", ["grpo", "echo-0.02"])
def test_reward_rises(arms, arm):
    rewards = column(arms[arm], "reward")
    assert fmean(rewards[-4:]) > rewards[0] + 0.25
    assert max(column(arms[arm], "max_logprob_gap")) < 1e-3
    assert sum(column(arms[arm], "environment_errors")) == 0


def test_only_echo_learns_to_predict_the_tools(arms):
    grpo, echo = (column(run, "observation_loss") for run in arms.values())
    assert fmean(echo[-4:]) < 0.8 * min(echo[0], fmean(grpo[-4:]))
    assert set(column(arms["grpo"], "predict_loss")) == {0}


def test_arms_share_s0_and_their_first_step(lab, arms):
    grpo, echo = arms.values()
    assert distance(grpo.start, lab.s0.start) == 0
    assert [r.tokens for r in rollouts(grpo, 1)] == [r.tokens for r in rollouts(echo, 1)]


def test_the_folder_of_a_finished_run(arms):
    run = arms["grpo"]
    summary, evaluations = read_record(run.summary), run.read_evaluations()
    assert [(e["step"], e["pass_at_1"]) for e in evaluations] == [
        (0, summary["start_pass_at_1"]),
        (12, summary["final_pass_at_1"]),
    ]
    assert summary["start_pass_at_1"] < summary["final_pass_at_1"] == summary["final_by_family"]["E"]
    assert {rollout.task for _, rollout in read_rollouts(run.evaluation_rollouts(12))} == {"dev/E/0"}
    assert distance(run.model, run.checkpoint_model(12)) == 0 < distance(run.model, run.start)
    assert "Held-out pass@1 by family" in run.report.read_text()
    assert fmean(rollout.reward for rollout in rollouts(run, 1)) == column(run, "reward")[0]
    for rollout in rollouts(run, 1):
        scored = {role for role, logprob in zip(rollout.roles, rollout.trainer_logprobs, strict=True) if logprob}
        assert scored == {Role.ACTION, Role.OBSERVATION} & set(rollout.roles)


def test_a_finished_run_is_left_alone_and_more_steps_continue_it(lab, arms, tmp_path, capsys):
    run = lab.train(tmp_path, "train.steps=1")
    before = stamps(run)
    capsys.readouterr()
    lab.train(tmp_path, "train.steps=1", "workspace.url=")
    assert capsys.readouterr().out.startswith("Finished 1 steps of grpo")
    assert stamps(run) == before

    lab.train(tmp_path, "train.steps=3")
    assert column(run, "grad_norm") == pytest.approx(column(arms["grpo"], "grad_norm")[:3], rel=1e-3)
    assert read_record(run.summary)["steps"] == 3
    with pytest.raises(UserError, match="already done 3 steps"):
        lab.train(tmp_path, "train.steps=2")


def test_the_kl_term_is_against_s0_even_after_resuming(lab, tmp_path):
    for steps in (1, 2):
        run = lab.train(tmp_path, "arm=grpo-kl", f"train.steps={steps}", f"train.start={lab.s0.model}")
    first, second = column(run, "kl_loss")
    assert abs(first) < 1e-9 < 1e-6 < second


def test_later_updates_of_a_step_are_against_the_policy_that_sampled(lab, arms, tmp_path):
    """A group's advantages sum to 0, so the policy loss is 0 until the ratio leaves 1."""
    run = lab.train(tmp_path, "train.steps=1", "train.updates_per_step=2", "train.warmup_steps=3")
    assert column(run, "policy_loss")[0] < -1e-4 < -abs(column(arms["grpo"], "policy_loss")[0])
    assert column(run, "learning_rate") == pytest.approx([RECIPE["train"]["learning_rate"] / 3])


def test_each_minibatch_gets_an_update(lab, tmp_path, monkeypatch):
    sizes, update = [], LocalTrainer.update

    def counted(trainer, batch, rate):
        sizes.append(len(batch.examples))
        return update(trainer, batch, rate)

    monkeypatch.setattr(LocalTrainer, "update", counted)
    run = lab.train(tmp_path, "train.steps=1", "train.minibatches=2", "train.updates_per_step=2")
    assert sizes[-4:] == [column(run, "episodes")[0] // 2] * 4


def test_environment_errors_are_left_out_and_a_lost_step_stops_the_run(lab, arms, tmp_path, monkeypatch):
    real_connect = client.connect

    @asynccontextmanager
    async def failing_connect(settings):
        async def open_or_fail(task):
            if task == TASKS[1] or RunFolder(tmp_path).read_metrics():
                raise InfrastructureError("The server went away.")
            return await environment.open(task)

        async with real_connect(settings) as environment:
            yield SimpleNamespace(open=open_or_fail)

    with monkeypatch.context() as patch:
        patch.setattr(client, "connect", failing_connect)
        for message in ("Step 1 lost 8 of 16", "Step 2 lost 16 of 16"):
            with pytest.raises(GuardStop, match=rf"{message}.*went away.*resumes"):
                lab.train(tmp_path, "train.steps=2")
        with pytest.raises(InfrastructureError, match=r"Step 2 lost every episode.*went away.*resumes"):
            lab.train(tmp_path, "train.steps=2", "guard.rules.environment_errors=off")
    run = lab.train(tmp_path, "train.steps=2")
    assert column(run, "environment_errors") == column(run, "retries") == [8, 0]
    assert column(run, "reward")[0] == fmean(r.reward for r in rollouts(arms["grpo"], 1) if r.task == TASKS[0]) > 0


def test_a_loss_that_is_not_finite_stops_the_run(lab, tmp_path):
    with pytest.raises(GuardStop, match=r"Step 1 .* not finite"):
        lab.train(tmp_path, "arm=echo-1e39", "train.steps=1")
    assert (column(RunFolder(tmp_path), "loss"), RunFolder(tmp_path).last_checkpoint()) == ([None], 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.start=", "model.name=/no/such/model"], "no such folder"),
        (["agent.context_tokens=16"], "context_tokens is 16"),
        (["engine.device=tpu"], "engine.device"),
    ],
)
def test_a_refusal_from_the_model_leaves_no_folder(lab, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        lab.train(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()


def interrupt(command, trigger, number):
    """Signal the command once it has printed `trigger`. Gives its exit code, later output and named descendants."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            before = []
            while not (before and before[-1].startswith(trigger)):
                before.append(process.stdout.readline())
                assert before[-1], "".join(before)
            descendants = {child: child.name() for child in psutil.Process(process.pid).children(recursive=True)}
            process.send_signal(number)
            return process.stdout.read(), process.wait(), descendants
        finally:
            process.kill()


def ctrl_c_at(trigger):
    def line(progress, text):
        if text.startswith(trigger):
            signal.raise_signal(signal.SIGINT)

    return line


@pytest.mark.spark_run
def test_the_command_resumes_after_each_signal_and_leaves_no_process(lab, service_url, tmp_path, capsys, monkeypatch):
    """SIGINT meets it in this process, and the others in its own. With SIGKILL it has its own Spark server too."""
    run, shared = RunFolder(tmp_path / "run"), f"workspace.url={service_url}"
    whole = lab.train(tmp_path / "whole", "train.steps=6", shared)
    command = ["train", f"--config={lab.config}", f"--out={run.path}", "--steps=6"]
    command += ["--set=train.checkpoint_every=2", f"--set=workspace.cache_dir={tmp_path / 'cache'}"]
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "_GRACE_S", 120)
        patch.setattr(Progress, "line", ctrl_c_at("warm start: step 4"))
        assert main([*command, f"--set={shared}"]) == 128 + signal.SIGINT
    last_words = capsys.readouterr().err
    for number, trigger in {signal.SIGTERM: "step 1/", signal.SIGKILL: "step 3/"}.items():
        own_spark = number == signal.SIGKILL
        options = [] if own_spark else [f"--set={shared}"]
        output, code, descendants = interrupt([*COMMAND, *command, *options], trigger, number)
        assert code == (-number if number == signal.SIGKILL else 128 + number)
        assert ("java" in descendants.values()) == own_spark
        if number == signal.SIGTERM:
            assert "interrupted by a signal after step" in run.report.read_text(encoding="utf-8")
        last_words += output
        _, alive = psutil.wait_procs(descendants, timeout=60)
        assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert last_words.count("The same command resumes the run.") == 2
    assert "Traceback" not in last_words

    capsys.readouterr()
    assert main([*command, f"--set={shared}", "--json"]) == 0
    events = [json.loads(line)["event"] for line in capsys.readouterr().out.splitlines()]
    assert [event for event in events if event != "finding"] == ["step"] * 4 + ["evaluation", "summary"]
    assert column(run, "step") == list(range(1, 7))
    assert column(run, "reward") == column(whole, "reward")
    assert distance(run.model, whole.model) < 1e-5
    assert [line["changes"] for line in read_log(run.changes)] == [
        {"workspace.url": {"from": service_url, "to": None}},
        {"workspace.url": {"from": None, "to": service_url}},
    ]
    assert [step for step, _ in run.by_step("checkpoints")] == [4, 6]


@pytest.mark.spark_run
def test_eval_plays_a_trained_model_on_spark(arms, service_url, tmp_path, capsys):
    run = RunFolder(shutil.copytree(arms["grpo"].path, tmp_path / "run"))
    command = ["eval", str(run.path), "--split=dev", "--per-family=2", f"--workspace={service_url}", "--json"]
    assert main([*command, "--set=eval.world_model=false"]) == 0
    [line] = map(json.loads, capsys.readouterr().out.splitlines())
    assert line["family"] == "E" and line["pass_at_1"] > 0
