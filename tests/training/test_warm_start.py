"""The warm start, and what its model then does in the episode loop."""

import asyncio
import json
import math
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file
from scripted import SMOLLM, EchoEnvironment, sql
from transformers import AutoModelForCausalLM, AutoTokenizer

from delta_world.core.engine import Sample, ScoreRequest
from delta_world.core.environment import TOOLS
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import read_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending, Role
from delta_world.core.settings import load_settings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.engines import open_engine
from delta_world.rollout.sampler_policy import Agent
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.service.client import connect
from delta_world.tasks import TASKSETS, kind_of
from delta_world.training.sft.supervised import SftDataset
from delta_world.training.sft.teach import solver_tasks
from delta_world.training.sft.warm_start import _vocabulary_tasks, make_start_model

RECIPE = [
    "engine.threads=1",
    "train.families=E",
    "warm_start.per_family=1",
    "warm_start.pretraining_steps=3",
    "warm_start.batch_size=1",
    "warm_start.epochs=250",
    "warm_start.cooldown_steps=100",
    "warm_start.checkpoint_every=100",
]
BRIEF = [
    "warm_start.pretraining_steps=0",
    "warm_start.epochs=6",
    "warm_start.checkpoint_every=2",
    "warm_start.cooldown_steps=1",
]
TASK = "train/E/0"


def recipe(*overrides):
    return load_settings(overrides=[*RECIPE, *overrides])


def opened(model):
    return closing(open_engine(model, recipe()))


def weights(folder):
    return np.concatenate([array.ravel() for _, array in sorted(load_file(folder / "model.safetensors").items())])


def scored(engine, episode, temperature):
    request = ScoreRequest(np.array(episode.tokens), np.array(episode.roles) == Role.ACTION)
    return engine.trainer.score([request], temperature)[0]


@pytest.fixture
def environment_url(sqlite_url):
    return sqlite_url


@pytest.fixture(scope="module")
def made(sqlite_url, tmp_path_factory):
    """A folder with the work and the S0 of a tiny model that was taught one task."""
    folder = tmp_path_factory.mktemp("warm")

    async def make():
        async with connect(WorkspaceSettings(url=sqlite_url)) as environment:
            await make_start_model(recipe(), environment, folder / "work", folder / "s0", Progress())

    asyncio.run(make())
    return folder


@pytest.fixture
def make_again(made, tmp_path):
    """Makes a model from the episode already collected, with no environment to play another in."""

    async def make(name, *overrides, progress=None):
        work = tmp_path / f"{name}-work"
        if not work.exists():
            work.mkdir()
            shutil.copy(made / "work/episodes.jsonl", work)
        await make_start_model(recipe(*overrides), None, work, tmp_path / name, progress or Progress())
        return tmp_path / name

    return make


def taught(made, engine):
    (record,) = read_log(made / "work/episodes.jsonl")
    return transcribe(ChatFormat(engine.trainer.tokenizer, TOOLS), record["messages"])


def test_by_default_it_learns_from_25_train_tasks_a_family_without_the_two_hard_kinds():
    tasks, for_vocabulary = solver_tasks(load_settings()), _vocabulary_tasks(load_settings())
    assert [task[:7] for task in tasks] == [f"train/{family}" for family in TASKSETS["study"] for _ in range(25)]
    assert len(set(tasks)) == 25 * len(TASKSETS["study"])
    assert [kind_of(task) for task in for_vocabulary] == ["widened", "misclustered"]
    assert not {"widened", "misclustered"} & set(map(kind_of, tasks))


def test_only_the_assistants_tokens_have_weight_and_only_they_are_in_the_mean(made):
    with opened(made / "s0") as engine:
        transcript = taught(made, engine)
        batch = SftDataset([transcript], seed=0).batch(0, 2)
        actions = np.array(transcript.roles) == Role.ACTION
        assert all(np.array_equal(example.w_predict > 0, actions) for example in batch.examples)
        expected = -scored(engine, transcript, 1.0)[actions].mean()
        assert engine.trainer.update(batch, 0.0).loss == pytest.approx(expected, rel=1e-4)


def test_pretraining_teaches_the_tools_outputs_and_no_action(made):
    with opened(made / "s0") as engine:
        transcript = taught(made, engine)
    lessons, roles = SftDataset([transcript], seed=0, pretraining_steps=2), np.array(transcript.roles)
    for step, role in enumerate([Role.OBSERVATION, Role.OBSERVATION, Role.ACTION]):
        examples = lessons.batch(step, 2).examples
        assert all(np.array_equal(example.w_predict > 0, roles == role) for example in examples)
        assert sum(example.w_predict.sum() for example in examples) == pytest.approx(1)


async def test_s0_solves_its_task_with_the_tokens_it_was_taught(made, environment):
    with opened(made / "s0") as engine:
        transcript = taught(made, engine)
        assert math.exp(scored(engine, transcript, 0.6).sum()) > 0.4
        agent = Agent(engine.sampler, engine.trainer.tokenizer, environment, recipe("agent.temperature=0.05").agent)
        (rollout,) = await agent.run([(TASK, 0)])
    assert (rollout.ending, rollout.reward) == (Ending.SUBMITTED, 1)
    assert (rollout.tokens, rollout.roles) == (transcript.tokens, transcript.roles)


async def test_sampler_and_trainer_agree_over_the_tiny_models_episodes(made, environment):
    with opened(made / "s0") as engine:
        agent = Agent(engine.sampler, engine.trainer.tokenizer, environment, recipe().agent)
        rollouts = await agent.run([(f"train/E/{seed % 2 * 3}", seed) for seed in range(6)])
        assert sum(Role.OBSERVATION in rollout.roles for rollout in rollouts) >= 3
        for rollout in rollouts:
            assert scored(engine, rollout, 0.6) == pytest.approx(rollout.sampler_logprobs, abs=1e-3)


class Prompted:
    """Starts each of a real sampler's turns with a call, which SmolLM2 does not make by itself."""

    def __init__(self, engine):
        self.engine = engine
        self.queries = iter(["SELECT 1 AS one", "SELECT explode(sequence(1, 9)) AS n", "SELEC", "SELECT 'é'"])

    async def sample(self, request):
        call = self.engine.trainer.tokenizer.encode(sql(next(self.queries)))
        rest = await self.engine.sampler.sample(replace(request, tokens=[*request.tokens, *call], max_new_tokens=6))
        ending = [] if rest.stopped else [self.engine.trainer.tokenizer.eos_token_id]
        return Sample([*call, *rest.tokens, *ending], [0] * len(call) + rest.logprobs + [0] * len(ending), True)


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """SmolLM2 with two of its thirty layers. Its tokenizer and chat template are what these tests need."""
    folder = tmp_path_factory.mktemp("smollm")
    AutoModelForCausalLM.from_pretrained(SMOLLM, num_hidden_layers=2).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return folder


async def test_sampler_and_trainer_agree_over_smollms_episodes(smollm, environment):
    with opened(smollm) as engine:
        settings = recipe("agent.max_turns=2", "agent.context_tokens=2048").agent
        rollouts = await Agent(Prompted(engine), engine.trainer.tokenizer, environment, settings).run(
            [(TASK, 0), (TASK, 1)]
        )
        for rollout in rollouts:
            sampled = np.flatnonzero(rollout.sampler_logprobs)
            assert sampled[-1] > rollout.roles.index(Role.OBSERVATION)
            assert scored(engine, rollout, 0.6)[sampled] == pytest.approx(
                np.array(rollout.sampler_logprobs)[sampled], abs=1e-3
            )


async def test_a_pretrained_model_learns_the_episode(smollm, made, make_again):
    one_step = ["warm_start.epochs=1", "warm_start.warmup_steps=0", "warm_start.cooldown_steps=0"]
    plain = [
        "warm_start.target_probability=null",
        "warm_start.learning_rate=2e-5",
        "agent.context_tokens=2048",
        "agent.max_new_tokens=256",
    ]
    totals = []
    for model in (smollm, await make_again("s0", f"model.name={smollm}", *one_step, *plain)):
        with opened(model) as engine:
            totals.append(scored(engine, taught(made, engine), 1.0).sum())
    assert totals[1] > totals[0]


class Interrupting(Progress):
    def line(self, text):
        if "step 4," in text:
            asyncio.current_task().cancel()


async def test_an_interrupted_run_resumes_to_the_weights_that_its_seed_fixes(make_again, tmp_path, capsys):
    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(make_again("resumed", *BRIEF, progress=Interrupting()))
    assert not (tmp_path / "resumed").exists()
    resumed = weights(await make_again("resumed", *BRIEF))
    assert "from step 4" in capsys.readouterr().out
    assert np.array_equal(resumed, weights(await make_again("straight", *BRIEF)))
    assert not np.array_equal(resumed, weights(await make_again("other", *BRIEF, "seed=7")))


async def test_reaching_the_target_starts_the_cooldown(made, make_again, capsys):
    await make_again("s0", *BRIEF, f"model.name={made / 's0'}", "warm_start.target_probability=1e-6")
    assert capsys.readouterr().out.splitlines()[-1].startswith("warm start: step 3,")


async def test_a_torn_last_line_is_dropped_and_only_that_episode_is_played_again(made, environment, tmp_path, capsys):
    whole = (made / "work/episodes.jsonl").read_text()
    (tmp_path / "episodes.jsonl").write_text(whole + whole[:50])
    await make_start_model(
        recipe(*BRIEF, "warm_start.per_family=2"), environment, tmp_path, tmp_path / "s0", Progress()
    )
    assert "2 teacher episodes, 1 of them still to play" in capsys.readouterr().out
    lines = (tmp_path / "episodes.jsonl").read_text().splitlines()
    assert [json.loads(line)["task"] for line in lines] == [TASK, "train/E/1"]


async def test_an_episode_that_the_solver_fails_is_never_kept(tmp_path):
    broken = EchoEnvironment(failures=["call"] * 3)
    with pytest.raises(InfrastructureError, match=f"could not do {TASK}: call broke"):
        await make_start_model(recipe(), broken, tmp_path, tmp_path / "s0", Progress())
    assert read_log(tmp_path / "episodes.jsonl") == []
    assert [episode.closed for episode in broken.episodes] == [True] * 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.max_turns=2", "max_turns is 2, but"),
        ("agent.max_new_tokens=2", "max_new_tokens is 2, but"),
        ("warm_start.left_out_kinds=count,total,top", "no kind to learn from"),
        ("agent.context_tokens=20", f"episode of {TASK} takes"),
        ("model.name=/no/such/folder", "no such folder"),
    ],
)
async def test_bad_settings_are_refused(make_again, override, message):
    with pytest.raises(UserError, match=message):
        await make_again("s0", override)
