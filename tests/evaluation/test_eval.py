"""`delta-world eval` of runs and model folders, with a real model and the real workspace."""

import asyncio
import json
import shutil

import pytest
from engine_models import write_model

from delta_world import evaluate, read_evaluation
from delta_world.cli.main import main
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.files import remove_folder
from delta_world.core.formats import read_record, read_rollout_groups, write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.episode_cache import EpisodeCache
from delta_world.evaluation.stored import find_evaluation
from delta_world.evaluation.target import portable_settings
from delta_world.evaluation.world_model import BUILT_IN

SMALL = ("eval.samples=4", "train.rollouts=4", "train.steps=2", "train.checkpoint_every=1")


@pytest.fixture(scope="module")
def trained(lab, tmp_path_factory):
    """Steps 0 and 2 are evaluated, and step 1 has only the engine's state."""
    return lab.train(tmp_path_factory.mktemp("eval") / "run", *SMALL)


@pytest.fixture
def run(trained, tmp_path):
    return RunFolder(shutil.copytree(trained.path, tmp_path / "moved"))


class Watched:
    """The real workspace, which counts the episodes opened and fails those whose numbers it is given."""

    def __init__(self, environment, failing=()):
        self.environment, self.failing, self.opened = environment, failing, 0

    async def open(self, task):
        self.opened += 1
        if self.opened in self.failing:
            raise InfrastructureError("The workspace went away")
        return await self.environment.open(task)


@pytest.fixture
def play(lab, environment):
    """Evaluate on dev. Gives the result, and how many episodes were played for it."""

    async def play(target, *overrides, failing=(), **options):
        settings = lab.settings(*SMALL, "eval.world_model=false", "agent.retries=0", *overrides)
        watched = Watched(environment, failing)
        return await evaluate(target, "dev", settings, Progress(), environment=watched, **options), watched.opened

    return play


def tokens(evaluation):
    return [[rollout.tokens for rollout in group] for group in evaluation.groups()]


def test_the_command_gives_a_line_a_family_with_the_runs_own_figure(run, tmp_path, capsys):
    few = tmp_path / "few.jsonl"
    few.write_text("".join(BUILT_IN["study"].read_text().splitlines(keepends=True)[-3:]))
    command = ["eval", str(run.path), "--split", "dev", f"--set=eval.world_model_episodes={few}"]
    assert main([*command, "--json"]) == 0
    output = capsys.readouterr()
    [line] = map(json.loads, output.out.splitlines())
    assert line["family"] == "E"
    assert 0 <= line["low"] <= line["pass_at_1"] == read_record(run.summary)["final_pass_at_1"] <= line["high"] <= 1
    assert list(line["pass_at_k"]) == ["1", "2", "4"]
    assert line["kinds"]["count"]["pass_at_1"] == line["overall"]["pass_at_1"] == line["pass_at_1"]
    assert "0 of them still to play" in output.err
    score = read_evaluation(run.path).world_model
    assert line["world_model"]["predictable"] == score["predictable"]
    assert [episode["task"] for episode in score["by_episode"]] == ["dev/E/5", "dev/E/6", "dev/E/7"]

    assert main(command) == 0
    text = capsys.readouterr().out
    assert (
        "pass@4" in text
        and "data quality (E)" in text
        and "  count" in text
        and f"{score['all']['bits_per_byte']:.3f}" in text
    )
    assert [record["step"] for record in run.read_evaluations()] == [0, 2]


def test_pass_at_1_is_shown_before_the_world_model_score_is_begun(run, capsys, monkeypatch):
    def interrupted(*_):
        raise InfrastructureError("The score was cut short")

    monkeypatch.setattr("delta_world.evaluation.evaluate.world_model_score", interrupted)
    assert main(["eval", str(run.path)]) == 1
    assert "pass@1" in capsys.readouterr().out


async def test_a_model_folder_plays_the_episodes_that_the_loop_played(run, play, tmp_path):
    model = shutil.copytree(run.model, tmp_path / "model")
    _, played = await play(model)
    alone, in_loop = read_evaluation(model), read_evaluation(run.path)
    assert played == 4
    assert (tokens(alone), alone.conditions) == (tokens(in_loop), in_loop.conditions)
    assert in_loop.record.keys() > alone.record.keys()
    assert all(alone.record[key] == in_loop.record[key] for key in ("model_digest", "families", "by_instance", "low"))
    (model / "notes.json").write_text("{}")
    assert (await play(model))[1] == 0

    shutil.copy(run.start / "model.safetensors", model)
    assert find_evaluation(model) is None
    assert (await play(model))[1] == 4


async def test_only_episodes_with_the_same_seeds_and_limits_are_reused(run, play):
    sizes = [(await play(run.path, f"eval.samples={samples}"))[1] for samples in (2, 6, 3, 6)]
    assert sizes == [0, 2, 0, 0]
    for change in ("seed=7", "agent.temperature=0.9"):
        assert (await play(run.path, "eval.samples=1", change))[1] == 1
    assert (await play(run.path, "eval.samples=1", system_prompt="Be brief."))[1] == 1
    [[rollout]] = read_evaluation(run.path).groups()
    assert rollout.messages[0]["content"] == "Be brief."


async def test_episodes_of_another_version_of_the_tasks_are_not_reused(run, play, monkeypatch):
    assert (await play(run.path, "eval.samples=1"))[1] == 0
    monkeypatch.setattr("delta_world.tasks.VERSION", 99)
    assert (await play(run.path, "eval.samples=1"))[1] == 1


async def test_lost_episodes_are_never_scored_and_are_played_again(run, play):
    with pytest.raises(InfrastructureError, match=r"lost 3 of 8 .* plays those episodes again"):
        await play(run.path, "eval.samples=8", failing={1, 2, 3})
    result, played = await play(run.path, "eval.samples=8", failing={1})
    assert (played, result["environment_errors"], result["by_instance"][0]["kept"]) == (3, 1, 7)
    assert result["pass_at_1"] == result["by_instance"][0]["passed"] / 7
    assert result["pass_at_k"]["8"]["value"] is None
    result, played = await play(run.path, "eval.samples=8")
    assert (played, result["environment_errors"]) == (1, 0)


async def test_a_corrupted_episode_is_left_out_and_counted(run, play):
    [group] = read_rollout_groups(run.evaluation_rollouts(2))
    group[1].sampler_logprobs[group[1].roles.index(Role.ACTION)] = -40.0
    group[1].trainer_logprobs = []  # So that it is scored again.
    write_rollouts(run.evaluation_rollouts(2), [group])
    result, played = await play(run.path)
    assert (played, result["corrupted"], result["by_instance"][0]["kept"]) == (0, 1, 3)
    result, played = await play(run.path)
    assert (played, result["corrupted"]) == (1, 0)


async def test_an_evaluation_that_was_cut_short_resumes(run, play, monkeypatch):
    add = EpisodeCache.add

    def add_and_die(episodes, sample, rollout):
        add(episodes, sample, rollout)
        if sample == 5:
            raise OSError("killed")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr(EpisodeCache, "add", add_and_die)
        await play(run.path, "eval.samples=8", "agent.concurrency=1")
    [log] = run.path.glob("evals/dev/episodes/*.pending")
    log.write_text(log.read_text() + '{"format": 1, "sam')
    assert (await play(run.path, "eval.samples=8"))[1] == 2
    assert not log.exists()


async def test_two_evaluations_at_once_share_their_episodes(run, play):
    (first, played), (second, also_played) = await asyncio.gather(*(play(run.path, "eval.samples=6") for _ in "12"))
    assert first == second
    assert played + also_played == 2


async def test_any_checkpoint_of_a_run_can_be_named(run, play, tmp_path):
    for target, step in ((run.start, 0), (run.model, 2), (run.checkpoint_state(1).parent, 1)):
        result, played = await play(target, "eval.samples=1")
        assert (result["step"], played) == (step, step == 1)
        assert read_evaluation(run.path, step=step).conditions["samples"] == 1
    await play(run.path, step=0, out=tmp_path / "elsewhere")
    assert read_evaluation(tmp_path / "elsewhere").conditions["samples"] == 4
    assert read_evaluation(run.start).conditions["samples"] == 1


async def test_a_score_is_not_passed_on_to_the_next_model_in_a_folder(run, play, tmp_path):
    rollouts = f"eval.world_model_episodes={run.evaluation_rollouts(0)}"
    await play(run.start, "eval.world_model=true", rollouts, out=tmp_path / "out")
    assert [episode["task"] for episode in read_evaluation(tmp_path / "out").world_model["by_episode"]] == ["dev/E/0"]
    await play(run.model, out=tmp_path / "out")
    assert read_evaluation(tmp_path / "out").world_model is None


async def test_a_result_does_not_outlive_its_model(run, play, lab):
    await play(run.path, "eval.samples=1")
    run.summary.unlink()
    remove_folder(run.checkpoint_state(2).parent)
    run.evaluation(2).unlink()
    run.evaluation_rollouts(2).unlink()
    run.metrics.write_text(run.metrics.read_text().splitlines(keepends=True)[0])
    await asyncio.to_thread(lab.train, run.path, *SMALL, "train.steps=1")
    assert read_evaluation(run.path).step == 1
    assert find_evaluation(run.path, step=2) is None
    with pytest.raises(UserError, match=r"Make one with `delta-world eval .*moved --split test-id`"):
        read_evaluation(run.path, "test-id")


def test_an_unfinished_run_means_its_last_evaluated_step(run):
    run.summary.unlink()
    run.evaluation(2).unlink()
    assert read_evaluation(run.path).step == 0


def test_a_run_from_a_cluster_is_given_settings_that_work_here(run, lab):
    assert portable_settings(run)["workspace"]["url"] == lab.url
    cluster = load_settings(
        "h200",
        overrides=[
            *(
                "workspace.url=kubernetes://study/workspace",
                "workspace.cache_dir=/no/such/cache",
                "engine.device=cuda:3",
            ),
            *("sampler.url=http://127.0.0.1:1", "sampler.python=/no/such/python", "nemo.placement=own_node"),
            *("train.start=/no/such/start", "agent.temperature=0.8", "workspace.call_timeout_s=7"),
        ],
    )
    write_record(run.settings, cluster.model_dump(mode="json"))
    here = load_settings(overrides=["eval.samples=2"], base=portable_settings(run))
    assert (here.workspace.url, here.workspace.cache_dir, here.sampler.server) == (None, None, False)
    assert (here.engine.name, here.engine.device, here.nemo.placement) == ("local", "auto", "colocated")
    assert (here.agent, here.workspace.call_timeout_s) == (cluster.agent, 7)
    assert (here.eval.per_family, here.eval.samples) == (12, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{run} --split test", "There is no split 'test'"),
        ("{run} --family Z", "There is no task family 'Z'"),
        ("{run} --samples 0", "--samples must be at least 1"),
        ("{run} --step 9", "no model of step 9. It has: 0, 1, 2."),
        ("{run} --out {run}/start", "holds another run or model"),
        ("{run} --set eval.world_model_episodes={run}/none.jsonl", "Cannot read the episode file"),
        ("{run} --set eval.world_model_episodes={run}/rollouts/step-000001.jsonl.gz", "needs held-out episodes"),
        ("{run}/rollouts", "holds no model"),
        ("{run}/start --step 1", "only of a run"),
        ("{run}/nowhere", "There is no folder"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(trained, capsys, arguments, message):
    before = sorted(trained.path.rglob("*"))
    assert main(["eval", *arguments.format(run=trained.path).split(), "--json"]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err
    assert sorted(trained.path.rglob("*")) == before


async def test_a_checkpoint_of_another_model_is_refused(run, play):
    write_model(run.model)
    with pytest.raises(UserError, match="is of another model"):
        await play(run.path)
    assert find_evaluation(run.path) is None
    remove_folder(run.start)
    write_model(run.start)
    with pytest.raises(UserError, match="is of another model"):
        await play(run.path, step=1)
