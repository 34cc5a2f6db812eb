import subprocess
import sys

import pytest

from delta_world.core.errors import UserError
from delta_world.core.files import atomic_folder, remove_folder, write_text
from delta_world.core.formats import append_to_log, read_log, read_record, write_record
from delta_world.core.resume import claim, rewind
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import load_settings
from delta_world.training import schedule


def settings(*overrides):
    return load_settings(overrides=["train.steps=9", *overrides])


def resume(path, *overrides):
    with claim(path, settings(*overrides)) as folder:
        return rewind(folder, settings(*overrides))


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def steps_in(folder, part):
    return [step for step, _ in folder.by_step(part)]


@pytest.fixture
def run(tmp_path):
    """A run that died after step 3, with its checkpoint at step 2."""
    folder = RunFolder(tmp_path / "run")
    resume(folder.path)
    for step in (1, 2, 3):
        append_to_log(folder.metrics, {"step": step})
        write_text(folder.rollouts(step), "")
        write_record(folder.evaluation(step), {"step": step})
    mark_checkpoint(folder.checkpoint_state(2), 2)
    return folder


def test_everything_past_the_checkpoint_is_dropped(run):
    run.metrics.write_text(run.metrics.read_text() + '{"format": 1, "step": 4')
    write_text(run.checkpoint_state(4).with_name(".state.0a1b2c3d.partial") / "engine.pt", "half")
    write_text(run.path / ".summary.json.0a1b2c3d.partial", "half")
    assert resume(run.path) == {}
    append_to_log(run.metrics, {"step": 3})
    assert run.read_metrics() == [{"step": 1}, {"step": 2}, {"step": 3}]
    assert (steps_in(run, "rollouts"), steps_in(run, "evals"), steps_in(run, "checkpoints")) == ([1, 2], [1, 2], [2])
    assert list(run.path.rglob("*.partial")) == []
    assert not run.changes.exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["arm=grpo-kl", "seed=1", "train.steps=20"], r'settings: arm \("grpo" -> "grpo-kl"\), seed \(42 -> 1\)\.'),
        (["train.steps=1"], "already done 2 steps"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_overwritten(run, overrides, message):
    before = contents(run.path)
    with pytest.raises(UserError, match=message):
        resume(run.path, *overrides)
    assert contents(run.path) == before


def test_each_allowed_change_is_recorded_once(run):
    for steps in (20, 20, 9):
        resume(run.path, f"train.steps={steps}")
    assert [(line["after_step"], line["changes"]) for line in read_log(run.changes)] == [
        (2, {"train.steps": {"from": 9, "to": 20}}),
        (2, {"train.steps": {"from": 20, "to": 9}}),
    ]


def test_settings_of_another_release_do_not_block_a_run(run):
    stored = read_record(run.settings)
    del stored["train"]["clip"], stored["eval"]
    write_record(run.settings, {**stored, "retired": 1})
    changes = resume(run.path)
    assert changes["train.clip"] == {"to": 0.2}
    assert "eval.samples" in changes


def test_missing_metrics_are_refused(run):
    run.metrics.write_text('{"format": 1, "step": 2}\n')
    with pytest.raises(UserError, match="each of steps 1 to 2 once"):
        resume(run.path)


def test_a_finished_run_without_its_checkpoint_is_not_started_again(run):
    write_record(run.summary, {"steps": 2})
    remove_folder(run.checkpoint_state(2))
    with pytest.raises(UserError, match="state is missing"):
        resume(run.path)
    assert len(run.read_metrics()) == 3


EVERY_2 = ("train.checkpoint_every=2", "eval.every=4")


def stopped_after(path, last, *overrides):
    """What the loop leaves of a run that was stopped once its last step was saved."""
    folder, given = RunFolder(path), settings(*overrides)
    resume(path, *overrides)
    for step in range(1, last + 1):
        append_to_log(folder.metrics, {"step": step})
        write_text(folder.rollouts(step), "")
        if schedule.checkpoints(given, step) or step == last:
            write_text(folder.checkpoint_state(step) / "engine.pt", "weights")
            mark_checkpoint(folder.checkpoint_state(step), step)
            folder.prune_checkpoints()
        if schedule.evaluates(given, step):
            write_text(folder.checkpoint_model(step) / "config.json", "{}")
            write_record(folder.evaluation(step), {"step": step})
    return folder


@pytest.mark.parametrize(
    ("overrides", "deleted"),
    [
        (EVERY_2, "checkpoints/*/state"),
        (EVERY_2, "checkpoints/step-000004/state"),
        (EVERY_2, "checkpoints/step-000004"),
        (EVERY_2, "checkpoints"),
        (EVERY_2, "checkpoints/*/state/*"),
        (EVERY_2, "checkpoints/*/state/engine.pt"),
        (("train.checkpoint_every=50",), "checkpoints/*/state"),
        (("train.checkpoint_every=3", "eval.enabled=false"), "checkpoints"),
    ],
)
def test_a_run_whose_checkpoint_was_deleted_is_refused_and_loses_nothing(tmp_path, overrides, deleted):
    folder = stopped_after(tmp_path, 4, *overrides)
    for path in list(tmp_path.glob(deleted)):
        remove_folder(path) if path.is_dir() else path.unlink()
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"step-00000[34]/state\S* is missing, so the run cannot go on") as refusal:
        resume(tmp_path, *overrides)
    assert contents(tmp_path) == before
    assert (f"--start {folder.checkpoint_model(4)}" in str(refusal.value)) == folder.checkpoint_model(4).exists()


@pytest.mark.parametrize("ending", ["before the save", "killed in the save", "the save failed"])
@pytest.mark.parametrize("done", [0, 2])
def test_a_run_that_died_at_a_checkpoint_goes_on_from_the_one_before(tmp_path, done, ending):
    folder = stopped_after(tmp_path, done, *EVERY_2)
    for step in (done + 1, done + 2):
        append_to_log(folder.metrics, {"step": step})
    if ending == "killed in the save":
        write_text(folder.checkpoint_state(done + 2).with_name(".state.0a1b2c3d.partial") / "engine.pt", "half")
    elif ending == "the save failed":
        with pytest.raises(OSError, match="full"), atomic_folder(folder.checkpoint_state(done + 2)):
            raise OSError("full")
    resume(tmp_path, "train.checkpoint_every=1")
    assert (folder.last_checkpoint(), len(folder.read_metrics())) == (done, done)


def test_only_the_latest_state_is_needed_and_a_finished_run_needs_none(tmp_path):
    folder = stopped_after(tmp_path, 4, *EVERY_2)
    remove_folder(folder.checkpoint_state(2))
    resume(tmp_path, *EVERY_2, "train.steps=4")
    write_record(folder.summary, {"steps": 4})
    remove_folder(folder.checkpoint_state(4))
    with claim(tmp_path, settings(*EVERY_2, "train.steps=4")):
        assert len(folder.read_metrics()) == 4


@pytest.mark.parametrize(
    ("name", "message"), [("thesis.tex", "not empty and holds no run"), ("settings.json", "not written by delta-world")]
)
def test_someone_elses_folder_is_left_alone(tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=message):
        resume(tmp_path)
    with pytest.raises(UserError, match="is a file"):
        resume(tmp_path / name)
    with pytest.raises(UserError, match="Cannot write a run"):
        resume(tmp_path / name / "run")
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_new_volume_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    resume(tmp_path)
    assert read_record(tmp_path / "settings.json")["train"]["steps"] == 9


def test_a_refusal_takes_back_a_new_run_but_never_an_earlier_one_or_an_s0(run, tmp_path):
    for path in (tmp_path / "new", tmp_path / "with-s0", run.path):
        with pytest.raises(UserError, match="bad model"), claim(path, settings()) as folder:
            rewind(folder, settings())
            write_text((folder.start if path.name == "with-s0" else folder.warm_start) / "work", "")
            raise UserError("bad model")
    assert sorted(path.parent.parent.name for path in tmp_path.rglob("work")) == ["run", "with-s0"]
    assert not (tmp_path / "new").exists()


HOLDER = """
import pathlib, subprocess, sys
from delta_world.core.resume import claim
from delta_world.core.settings import load_settings
with claim(pathlib.Path(sys.argv[1]), load_settings()):
    subprocess.run(["sh", "-c", "echo started; cat"], close_fds=False)
"""


def test_the_lock_refuses_a_second_run_and_dies_with_its_holder_though_a_child_lives(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdout.readline() == b"started\n"
        with pytest.raises(UserError, match="in use by another run"):
            resume(tmp_path)
        holder.kill()
        holder.wait()
        resume(tmp_path)
        holder.stdin.write(b"alive\n")
        assert holder.stdout.readline() == b"alive\n"


def test_pruning_keeps_two_states_and_every_evaluated_model(run):
    for step in (4, 6, 8):
        mark_checkpoint(run.checkpoint_state(step), step)
    run.checkpoint_model(4).mkdir()
    run.prune_checkpoints()
    kept = sorted(f"{path.parent.name}/{path.name}" for path in run.path.glob("checkpoints/*/*"))
    assert kept == ["step-000004/model", "step-000006/state", "step-000008/state"]
    assert run.last_checkpoint() == 8
