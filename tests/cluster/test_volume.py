"""Runs on one volume, and what the trainer's pod tells its user."""

import shlex

import pytest
from charts import CPU, render

from delta_world.cli import trainer_pod
from delta_world.cluster.volume import NotYet, take_turn
from delta_world.core.formats import read_record, write_record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.monitoring.findings import Finding, append_finding


def settings(*overrides):
    return load_settings(overrides=overrides)


def stored_run(path, *overrides, with_s0=True):
    folder = RunFolder(path)
    write_record(folder.settings, settings(*overrides).model_dump(mode="json"))
    (folder.start if with_s0 else folder.warm_start).mkdir()
    return path


def start_of(out, *overrides):
    with take_turn(out, settings(*overrides)) as start:
        return start


def test_a_second_run_waits_while_the_first_makes_s0_and_then_takes_it(tmp_path):
    with take_turn(tmp_path / "grpo", settings()) as start:
        assert start is None
        with pytest.raises(NotYet, match="making the same SFT checkpoint"):
            start_of(tmp_path / "echo", "arm=echo-0.02")
        stored_run(tmp_path / "grpo")
        assert start_of(tmp_path / "echo", "arm=echo-0.02", "train.learning_rate=1e-3") == tmp_path / "grpo"


@pytest.mark.parametrize("other", ["seed=1", "model.name=other", "warm_start.epochs=1", "train.families=A"])
def test_another_recipe_makes_its_own_s0(tmp_path, other):
    stored_run(tmp_path / "grpo")
    assert start_of(tmp_path / "echo", other) is None


def test_the_agents_limits_matter_only_where_they_can_leave_episodes_out(tmp_path):
    solver, taught = stored_run(tmp_path / "solver"), stored_run(tmp_path / "taught", "warm_start.teacher=openai:m")
    assert start_of(tmp_path / "new", "agent.max_turns=9", "optimizer.beta1=0.8") == solver
    assert start_of(tmp_path / "new", "warm_start.teacher=openai:m") == taught
    assert start_of(tmp_path / "new", "warm_start.teacher=openai:m", "agent.max_turns=9") is None


def test_an_s0_is_taken_from_a_run_that_is_older_than_a_setting(tmp_path):
    older = RunFolder(stored_run(tmp_path / "older"))
    stored = read_record(older.settings)
    del stored["warm_start"]["teacher"], stored["warm_start"]["episodes"]
    write_record(older.settings, stored)
    assert start_of(tmp_path / "new") == older.path
    assert start_of(tmp_path / "taught", "warm_start.episodes=claude.jsonl") is None


def test_an_s0_that_was_given_and_a_damaged_run_are_not_handed_on(tmp_path):
    stored_run(tmp_path / "given", f"train.start={tmp_path / 'elsewhere'}")
    RunFolder(stored_run(tmp_path / "damaged")).settings.write_text("{")
    assert start_of(tmp_path / "new") is None


def test_a_run_resumes_from_the_s0_that_it_began_with(tmp_path):
    maker = stored_run(tmp_path / "maker")
    stored_run(tmp_path / "another-maker")
    assert start_of(stored_run(tmp_path / "follower", f"train.start={maker}", with_s0=False)) == maker
    assert start_of(maker) is None and RunFolder(maker).start.exists()


def test_a_warm_start_that_was_cut_off_goes_on_unless_another_run_has_finished_it(tmp_path):
    cut = stored_run(tmp_path / "cut", with_s0=False)
    other_recipe = stored_run(tmp_path / "other-recipe", "seed=1", with_s0=False)
    assert start_of(cut) is None and RunFolder(cut).warm_start.exists()
    maker = stored_run(tmp_path / "maker")
    assert start_of(cut) == maker and not cut.exists()
    assert start_of(other_recipe) == maker and RunFolder(other_recipe).warm_start.exists()


def test_a_pod_whose_predecessor_is_still_ending_gives_its_gpu_back(tmp_path, capsys):
    (tmp_path / "empty.yaml").touch()
    arguments = [f"--out={tmp_path / 'run'}", f"--config={tmp_path / 'empty.yaml'}", "--preset=cpu", "--wait-s=0"]
    with take_turn(tmp_path / "run", settings()):
        code = trainer_pod.main([*arguments, "--upgrade=helm", "--fetch=fetch"])
    assert "still ending" in capsys.readouterr().out
    rules = render().one("Job", "trainer")["spec"]["podFailurePolicy"]["rules"]
    assert [rule["action"] for rule in rules if code in rule.get("onExitCodes", {}).get("values", [])] == ["Ignore"]


def test_the_printed_upgrade_holds_the_last_stops_remedy_and_makes_a_new_job(tmp_path):
    folder, stopped = RunFolder(tmp_path), render(CPU, "sampler.eager=false")
    append_finding(folder, Finding("budget", "stop", 1, "", "", remedy={"cost.max_hours": "2"}))
    append_finding(
        folder, Finding("corruption", "stop", 4, "", "", remedy={"sampler.eager": "true", "guard.drill_share": "0"})
    )
    command = shlex.split(trainer_pod.advice(3, folder, stopped.option("trainer", "upgrade"), "").splitlines()[-1])
    assert command[:7] == ["helm", "upgrade", "delta-world", "./helm", "-n", "lab", "--reuse-values"]
    assert command[8::2] == ["trainer.attempt=2", "sampler.eager=true", "settings.guard.drill_share=0"]
    resumed = render(CPU, "sampler.eager=false", *command[8::2])
    assert resumed.one("Job", "trainer")["metadata"]["name"] != stopped.one("Job", "trainer")["metadata"]["name"]
    assert resumed.option("trainer", "out") == stopped.option("trainer", "out")
