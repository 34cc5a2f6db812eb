"""Runs that sample while they train, on a server that has its own copy of the weights."""

import threading

import pytest
from aiohttp import web
from lab import column, distance, rollouts

from delta_world.cli.main import main
from delta_world.core.errors import GuardStop, InfrastructureError
from delta_world.core.run_folder import RunFolder
from delta_world.engines.local.trainer import LocalTrainer
from delta_world.monitoring.findings import read_findings
from delta_world.rollout.sampler_policy import turn_seeds
from delta_world.training import schedule


def overlapped(server, *more):
    brief = ["arm=echo-0.02", "train.steps=4", "train.rollouts=3", "train.checkpoint_every=2", "eval.enabled=false"]
    return [f"sampler.url={server.url}", "sampler.seeded=true", "train.overlap=true", *brief, *more]


def first_seeds(settings, step):
    episodes = schedule.episodes(settings, step, schedule.prompts(settings, step))
    return {next(turn_seeds(seed)) for group in episodes for _, seed in group}


def test_the_next_step_is_sampled_during_an_update_and_a_resumed_run_ends_the_same(
    lab, stand_in, tmp_path, monkeypatch
):
    plan, run, update = overlapped(stand_in), RunFolder(tmp_path / "resumed"), LocalTrainer.update
    whole = lab.train(tmp_path / "whole", *plan)
    assert column(whole, "staleness") == [0, 1, 0, 1]
    assert [{r.weights_version for r in rollouts(whole, step)} for step in (1, 2, 3, 4)] == [{0}, {0}, {2}, {2}]
    assert max(column(whole, "gen_kl_error")[::2]) < 1e-8 < 1e-5 < min(column(whole, "max_logprob_gap")[1::2])
    assert read_findings(whole) == []

    of_step_4, sampling = first_seeds(lab.settings(*plan), 4), threading.Event()

    def note(body, answer):
        if body["seed"] in of_step_4:
            sampling.set()
        return web.json_response(answer)

    def die_in_step_3(trainer, batch, rate):
        if len(run.read_metrics()) == 2:
            assert sampling.wait(120)
            raise MemoryError
        return update(trainer, batch, rate)

    stand_in.spoil = note
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(LocalTrainer, "update", die_in_step_3)
        lab.train(run.path, *plan)
    lab.train(run.path, *plan)
    assert [r.tokens for r in rollouts(run, 4)] == [r.tokens for r in rollouts(whole, 4)]
    assert distance(run.model, whole.model) < 1e-5 < 1e-4 < distance(run.model, run.start)


def test_a_planted_corruption_is_caught_and_confirmed_on_the_trainers_own_weights(lab, stand_in, tmp_path):
    with pytest.raises(GuardStop, match="Step 4 had corrupted"):
        lab.train(tmp_path, *overlapped(stand_in, "train.steps=9", "train.checkpoint_every=9", "guard.drill_share=0.1"))
    run = RunFolder(tmp_path)
    assert (column(run, "corrupted"), column(run, "staleness")) == ([0, 1, 0, 1], [0, 1, 1, 0])
    assert [(found.step, found.level) for found in read_findings(run)] == [(2, "warn"), (4, "stop")]
    assert run.last_checkpoint() == 4


def test_a_sampler_that_dies_while_it_plays_ahead_costs_no_update(lab, stand_in, tmp_path):
    plan = overlapped(stand_in, "train.steps=2", "sampler.restarts=0")
    of_step_2, answer_turn, health = first_seeds(lab.settings(*plan), 2), stand_in.spoil, stand_in.engine

    def die(body, answer):
        if body["seed"] in of_step_2:
            stand_in.engine = None  # From here on it answers with status 500.
        return answer_turn(body, answer)

    stand_in.spoil = die
    with pytest.raises(InfrastructureError, match="The vLLM server failed"):
        lab.train(tmp_path, *plan)
    stand_in.spoil, stand_in.engine = answer_turn, health
    assert RunFolder(tmp_path).last_checkpoint() == 1
    assert column(lab.train(tmp_path, *plan), "staleness") == [0, 0]


@pytest.mark.parametrize("command", ["train", "train --dry-run", "study"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "Set sampler.python or sampler.url"),
        ("--preset h200", "Set nemo.placement to own_gpu or own_node"),
        ("--preset h200 --set nemo.placement=own_gpu --set train.checkpoint_every=1", "no step would overlap"),
    ],
)
def test_it_is_refused_where_it_cannot_work(tmp_path, capsys, command, options, cause):
    assert main([*command.split(), *options.split(), "--set=train.overlap=true", f"--out={tmp_path}/run"]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
