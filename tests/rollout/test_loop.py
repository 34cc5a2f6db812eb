"""How episodes go and end, with the sampler's turns and the environment's failures dictated."""

import asyncio

import pytest
from scripted import SMOLLM, EchoEnvironment, EchoEpisode, ScriptedSampler, runs, sql, submit
from transformers import AutoTokenizer

from delta_world.core.environment import SQL_TOOLS, TOOLS, Call, Verdict
from delta_world.core.errors import EngineLost, InfrastructureError, UserError
from delta_world.core.formats import read_rollouts, write_rollouts
from delta_world.core.rollout import Ending, Role
from delta_world.core.settings.agent import AgentSettings
from delta_world.rollout.sampler_policy import Agent
from delta_world.rollout.solver_policy import verified
from delta_world.tasks import kind_of

TASK = "dev/A/0"


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture
def echo():
    return EchoEnvironment()


@pytest.fixture
def play(tokenizer, echo):
    async def play(turns, seed=0, versions=(), **settings):
        sampler = ScriptedSampler(tokenizer, turns, versions)
        (rollout,) = await Agent(sampler, tokenizer, echo, AgentSettings(**settings)).run([(TASK, seed)])
        assert len(rollout.tokens) == len(rollout.roles) == len(rollout.sampler_logprobs)
        assert all(episode.closed for episode in echo.episodes)
        play.requests = sampler.requests
        return rollout

    return play


def queries(episode):
    return [text for call in episode.calls for text in call.arguments.values()]


@pytest.mark.parametrize(
    ("turns", "settings", "ending", "ran"),
    [
        ([sql("a"), submit()], {}, Ending.SUBMITTED, ["a", "done"]),
        ([sql("a"), "I am done."], {}, Ending.NO_CALL, ["a"]),
        ([sql("a"), sql("b")], {"max_turns": 2}, Ending.TURN_LIMIT, ["a", "b"]),
        ([sql("a"), sql("b") + " and" * 50], {"max_new_tokens": 60}, Ending.LENGTH, ["a"]),
        ([sql("a"), sql("b") + " and" * 900], {"context_tokens": 800}, Ending.CONTEXT, ["a"]),
    ],
)
async def test_every_ending_is_judged_and_a_cut_off_turn_is_never_run(play, echo, turns, settings, ending, ran):
    rollout = await play(turns, **settings)
    assert (rollout.ending, rollout.reward, rollout.reason) == (ending, 1.0, "judged")
    assert queries(echo.episodes[0]) == ran


async def test_no_context_is_exceeded_wherever_it_falls(play):
    turns = [sql("a"), sql("b"), submit()]
    whole = await play(turns)
    for context in range(whole.roles.count(Role.PROMPT) + 1, len(whole.tokens) + 1):
        rollout = await play(turns, context_tokens=context)
        assert len(rollout.tokens) <= context
        assert rollout.tokens == whole.tokens[: len(rollout.tokens)]
        assert rollout.ending == (Ending.SUBMITTED if context == len(whole.tokens) else Ending.CONTEXT)
        assert min(request.max_new_tokens for request in play.requests) >= 1


async def test_a_context_too_small_for_the_prompt_is_refused(play, echo):
    with pytest.raises(UserError, match=r"agent\.context_tokens is 20"):
        await play([], context_tokens=20)
    assert echo.episodes[0].closed


async def test_sampled_ids_are_kept_though_their_text_would_tokenize_otherwise(play, tokenizer):
    spelled = [token for letter in sql("SELECT 1") for token in tokenizer.encode(letter)]
    assert spelled != tokenizer.encode(sql("SELECT 1"))
    rollout = await play([spelled, submit()])
    start = rollout.roles.index(Role.ACTION)
    assert rollout.tokens[start : start + len(spelled)] == spelled
    for request in play.requests:
        assert rollout.tokens[: len(request.tokens)] == request.tokens
    assert rollout.sampler_logprobs == [-0.5 if role == Role.ACTION else 0 for role in rollout.roles]


async def test_several_calls_run_in_order_and_a_malformed_one_gets_a_harness_message(play, echo, tokenizer):
    rollout = await play([sql("a") + "<tool_call>?</tool_call>" + sql("b"), submit() + sql("too late")])
    assert queries(echo.episodes[0]) == ["a", "b", "done"]
    replies = [run for run in runs(tokenizer, rollout) if run[0] in (Role.OBSERVATION, Role.HARNESS)]
    assert [role for role, _ in replies] == [Role.OBSERVATION, Role.HARNESS, Role.OBSERVATION]
    assert "not run" in replies[1][1]
    assert [m["content"] for m in rollout.messages if m["role"] == "tool"] == [text for _, text in replies]


async def test_the_seed_and_temperature_reach_the_sampler(play):
    seeds = []
    for seed in (1, 1, 2):
        await play([sql("a"), submit()], seed=seed, temperature=0.3)
        assert {request.temperature for request in play.requests} == {0.3}
        seeds.append([request.seed for request in play.requests])
    assert seeds[0] == seeds[1]
    assert len({*seeds[0], *seeds[2]}) == 4


@pytest.mark.parametrize("method", ["open", "call", "finish"])
async def test_a_broken_episode_is_run_again_and_then_left_out(play, echo, method):
    echo.failures = [method] * 2
    rollout = await play([submit()] * 3, retries=2)
    assert (rollout.ending, rollout.reward, rollout.retries) == (Ending.SUBMITTED, 1.0, 2)

    echo.failures = [method] * 3
    rollout = await play([submit()] * 3, retries=2)
    assert (rollout.ending, rollout.reward, rollout.reason) == (Ending.ENVIRONMENT_ERROR, None, f"{method} broke")
    assert (rollout.family, rollout.kind, rollout.retries) == ("A", kind_of(TASK), 2)


async def test_a_sampler_that_dies_leaves_no_trace_in_the_next_attempt(play):
    retried = await play([sql("a"), InfrastructureError("gone"), submit()])
    assert retried.retries == 1
    assert retried.tokens == (await play([submit()])).tokens


async def test_a_lost_engine_is_not_tried_again(play, echo):
    with pytest.raises(EngineLost):
        await play([EngineLost("dead"), submit()])
    assert [episode.closed for episode in echo.episodes] == [True]


@pytest.mark.parametrize("tools", [TOOLS, SQL_TOOLS], ids=["with Python", "SQL only"])
async def test_a_stored_rollout_has_its_oldest_weights_and_whether_it_had_python(play, tools, monkeypatch, tmp_path):
    monkeypatch.setattr(EchoEpisode, "tools", tools)
    rollout = await play([sql("a"), sql("b"), submit()], versions=[4, 3, 5])
    assert (rollout.weights_version, rollout.without_run_python) == (3, tools is SQL_TOOLS)
    write_rollouts(tmp_path / "step.jsonl.gz", [[rollout]])
    assert list(read_rollouts(tmp_path / "step.jsonl.gz")) == [(0, rollout)]


async def test_the_weights_of_a_broken_try_do_not_count(play):
    rollout = await play([sql("a"), InfrastructureError("gone"), submit()], versions=[1, 2])
    assert rollout.weights_version == 2


async def test_an_episode_that_the_solver_fails_is_tried_again(echo, monkeypatch):
    rewards = iter([0.0, 1.0, 0.0, 0.0])

    async def finish(_):
        return Verdict(next(rewards), "judged")

    monkeypatch.setattr(EchoEpisode, "finish", finish)
    monkeypatch.setattr("delta_world.tasks.solver_of", lambda _: (call for call in [Call("submit", {"answer": "1"})]))
    rollout = await verified(echo, TASK, retries=1)
    assert (rollout.reward, rollout.retries, rollout.weights_version) == (1, 1, None)
    with pytest.raises(InfrastructureError, match=f"the solver could not do {TASK}: judged"):
        await verified(echo, TASK, retries=1)


async def test_episodes_do_not_wait_for_each_other_and_cancelling_closes_them(tokenizer, echo):
    done, finished = [], asyncio.Event()
    sampler = ScriptedSampler(tokenizer, [sql("hang"), submit(), sql("hang")])
    agent = Agent(sampler, tokenizer, echo, AgentSettings(concurrency=2))
    episodes = [(f"dev/A/{index}", 0) for index in range(5)]
    running = asyncio.create_task(
        agent.run(episodes, lambda _, played: (done.append(played.rollout.task), finished.set()))
    )
    await finished.wait()
    echo.hanging.clear()
    await echo.hanging.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert done == ["dev/A/1"]
    assert [episode.closed for episode in echo.episodes] == [True] * 3


async def test_results_are_in_the_order_asked_for(tokenizer, echo):
    done = []
    agent = Agent(ScriptedSampler(tokenizer, [sql("a"), "No.", submit()]), tokenizer, echo, AgentSettings())
    rollouts = await agent.run([("dev/A/0", 0), ("dev/A/1", 0)], lambda _, played: done.append(played.rollout))
    assert [rollout.task for rollout in rollouts] == ["dev/A/0", "dev/A/1"]
    assert done == rollouts[::-1]
