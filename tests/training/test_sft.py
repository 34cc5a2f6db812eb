"""`sft`, and the warm start from a file or an API teacher: all three are one path to the same weights."""

import asyncio
import json
import os
import shutil
from copy import deepcopy

import pytest
from api_mocks import ApiMock, solver_of

from delta_world.cli.main import main
from delta_world.core.errors import UserError
from delta_world.core.formats import read_record, write_log, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import claim
from delta_world.core.settings import load_settings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.episode_files import read_episodes
from delta_world.rollout.solver_policy import demonstrate
from delta_world.service.client import connect
from delta_world.tasks import FAMILIES, get_task
from delta_world.training.checks import find_start_model
from delta_world.training.sft.command import sft
from delta_world.training.sft.warm_start import make_start_model, vocabulary_episodes

TASKS = ["train/E/0", "train/E/1"]
RECIPE = [
    "train.families=E",
    "warm_start.per_family=2",
    "warm_start.pretraining_steps=0",
    "warm_start.batch_size=2",
    "warm_start.epochs=2",
    "warm_start.checkpoint_every=1",
    "warm_start.target_probability=null",
]


def recipe(*overrides):
    return load_settings(overrides=[*RECIPE, *overrides])


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def run_sft(files, out, *overrides):
    settings = [f"--set={override}" for override in (*RECIPE, *overrides)]
    return main(["sft", *map(str, files), f"--out={out}", "--json", *settings])


@pytest.fixture
def environment_url(sqlite_url):
    return sqlite_url


@pytest.fixture(scope="module")
def taught(sqlite_url, tmp_path_factory):
    path = tmp_path_factory.mktemp("taught") / "episodes.jsonl"
    assert main(["teach", f"--out={path}", f"--workspace={sqlite_url}", "--family=E", "--per-family=2"]) == 0
    return path


@pytest.fixture(scope="module")
def s0(taught):
    assert run_sft([taught], taught.with_name("s0")) == 0
    return taught.with_name("s0")


@pytest.mark.parametrize("source", ["solver", "file", "api"])
async def test_the_warm_start_makes_the_same_s0_from_each_source(source, taught, s0, environment, tmp_path):
    with ApiMock("openai", solver_of(TASKS), key=None) as mock:
        overrides = {
            "solver": [],
            "file": [f"warm_start.episodes={taught}"],
            "api": [f"warm_start.teacher={mock.name}", *mock.overrides],
        }
        await make_start_model(recipe(*overrides[source]), environment, tmp_path, tmp_path / "s0", Progress())
    assert weights(tmp_path / "s0") == weights(find_start_model(s0))
    assert bool(mock.replies) == (source == "api")


async def test_a_tiny_s0_has_the_words_of_the_left_out_kinds_as_that_of_train_has(taught, s0, environment, tmp_path):
    left_out = "warm_start.left_out_kinds=top"
    await make_start_model(recipe(left_out), environment, tmp_path / "work", tmp_path / "of-train", Progress())
    await sft(recipe(left_out, f"warm_start.episodes={taught}"), tmp_path / "of-sft", Progress())
    assert weights(tmp_path / "of-sft") == weights(tmp_path / "of-train") != weights(s0)


async def test_the_episodes_that_give_those_words_are_what_the_solver_sees(service_url):
    kinds = [kind for family in "ABCDE" for kind in FAMILIES[family].kinds]
    episodes = vocabulary_episodes(load_settings(overrides=[f"warm_start.left_out_kinds={','.join(kinds)}"]))
    assert [episode["kind"] for episode in episodes] == kinds
    for episode in episodes:
        assert episode["messages"][1]["content"] == get_task(episode["task"]).prompt
        if os.environ.get("DELTA_WORLD_TEST_LONG") or episode["task"] in TASKS:
            async with connect(WorkspaceSettings(url=service_url)) as spark:
                assert (await demonstrate(spark, episode["task"])).messages == episode["messages"]


async def test_a_new_run_that_is_refused_keeps_what_it_paid_for(environment, tmp_path):
    with ApiMock("openai", solver_of(TASKS), ["no_model", None, "quota"], key=None) as mock:
        settings = recipe(f"warm_start.teacher={mock.name}", "api.concurrency=1", *mock.overrides)
        for stays in (False, True):
            with pytest.raises(UserError), claim(tmp_path / "run", settings) as run:
                await make_start_model(settings, environment, run.warm_start, run.start, Progress())
            assert run.warm_start.exists() == stays


class Interrupting(Progress):
    def line(self, text):
        if "step 1," in text:
            asyncio.current_task().cancel()


async def test_it_resumes_and_only_with_the_same_recipe(taught, s0, tmp_path, capsys):
    settings = recipe(f"warm_start.episodes={taught}")
    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(sft(settings, tmp_path, Interrupting()))
    with pytest.raises(UserError, match="neither a run nor a model"):
        find_start_model(tmp_path)
    with pytest.raises(UserError, match="another recipe: episodes"):
        await sft(settings, tmp_path, Progress(), per_family=1)
    await sft(settings, tmp_path, Progress())
    assert "from step 1" in capsys.readouterr().out
    assert weights(tmp_path) == weights(s0)


def test_a_finished_s0_is_never_made_again_or_overwritten(taught, s0, capsys):
    assert run_sft([taught, "--episodes", taught], s0) == 0
    assert "training" not in capsys.readouterr().err
    assert run_sft([taught], s0, "seed=7") == 2
    assert "another recipe: seed (42 -> 7)" in capsys.readouterr().err
    assert run_sft([taught], taught.parent) == 2
    assert "holds no model that sft made" in capsys.readouterr().err


def test_a_folder_with_the_first_releases_sft_json_is_reused(taught, s0, tmp_path, capsys):
    out = shutil.copytree(s0, tmp_path / "s0")
    write_record(out / "sft.json", {**read_record(out / "sft.json"), "optimizer.beta1": 0.5, "optimizer.beta2": 0.95})
    assert run_sft([taught], out, "optimizer.beta1=0.8") == 0
    assert "training" not in capsys.readouterr().err
    assert run_sft([taught], out, "agent.max_turns=9") == 2
    assert "another recipe: agent.max_turns (7 -> 9)" in capsys.readouterr().err


def test_a_teachers_episode_that_the_policy_could_not_repeat_is_left_out(taught, tmp_path, capsys):
    good = [episode | {"teacher": "openai:mock"} for episode in read_episodes(taught)]
    long, marked = deepcopy(good)
    long["messages"][2]["content"] = "1" * 50
    marked["messages"][2]["content"] = "<|im_end|>"
    files = [tmp_path / "bad.jsonl", tmp_path / "good.jsonl"]
    write_log(files[0], [long, marked])
    write_log(files[1], good)
    assert run_sft(files[:1], tmp_path / "s0") == 2
    assert "Only 0 of the 2 episodes of data quality (E) remain" in capsys.readouterr().err
    assert run_sft(files, tmp_path / "s0", "warm_start.per_family=4") == 0
    counted = json.loads(capsys.readouterr().out.splitlines()[0])
    assert counted["reasons"] == {"over agent.max_new_tokens (40)": 1, "holding the chat format's own markup": 1}


@pytest.mark.parametrize(
    ("change", "override", "message"),
    [
        (lambda text: text, "warm_start.per_family=3", "2 episodes of data quality (E) to learn from"),
        (lambda text: text, "train.families=A,E", "0 episodes of time travel (A)"),
        (lambda text: "", "seed=0", "no episode to learn from"),
        (lambda text: text[:-20], "seed=0", "Line 2 of"),
        (lambda text: text.replace("train/E/1", "test-id/E/1"), "seed=0", "test-id/E/1, which is held out"),
    ],
)
def test_bad_episodes_are_refused_before_anything_is_written(taught, tmp_path, capsys, change, override, message):
    (tmp_path / "file").write_text(change(taught.read_text()))
    assert run_sft([tmp_path / "file"], tmp_path / "s0", override) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "s0").exists()
