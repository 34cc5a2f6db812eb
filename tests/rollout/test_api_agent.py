"""The real SDKs against mocks of their APIs."""

import asyncio
import errno
import json
import os
import socket
import threading
from contextlib import ExitStack, nullcontext

import httpx
import pytest
from api_mocks import KEY, PRICES, ApiMock, shorten_retry_pauses
from scripted import EchoEnvironment

from delta_world.core import api_keys
from delta_world.core.environment import Call
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.progress import Progress
from delta_world.core.rollout import Ending
from delta_world.core.settings import load_settings
from delta_world.rollout.api import check_api_model, client, open_api_agent, openai_apis
from delta_world.rollout.api.client import Cause, retry_after, status_failure
from delta_world.rollout.messages import calls_of
from delta_world.rollout.parsing import format_call

TASK = "train/A/0"
LOOK, FIX, SUBMIT = Call("run_sql", {"query": "a"}), Call("run_python", {"code": "b"}), Call("submit", {"answer": "3"})


def three_turns(prompt, outputs):
    return [[LOOK, FIX, SUBMIT][sum(not output.startswith("Error") for output in outputs)]]


class Bench:
    def __init__(self, provider, journal, stack, monkeypatch):
        self.provider, self.journal, self.stack, self.monkeypatch = provider, journal, stack, monkeypatch
        self.environment, self.ended = EchoEnvironment(), []

    def serve(self, faults=(), model=three_turns, **options):
        self.mock = self.stack.enter_context(ApiMock(self.provider, model, faults, **options))
        if self.provider == "responses":
            self.monkeypatch.setattr(openai_apis.OpenAi, "own_url", self.mock.url)
            self.mock.overrides.append("api.max_dollars=100")
        return self.mock

    async def play(self, *overrides, episodes=1):
        settings = load_settings(overrides=[*self.mock.overrides, *overrides])
        async with open_api_agent(self.mock.name, self.environment, settings, self.journal, Progress()) as self.agent:
            played = {}

            def note(index, ended):
                played[index] = ended
                self.ended.append(ended)

            await self.agent.run([(TASK, seed) for seed in range(episodes)], note)
            return [played[index] for index in range(episodes)]


@pytest.fixture(params=["anthropic", "openai", "responses"])
def bench(request, tmp_path, monkeypatch):
    shorten_retry_pauses(monkeypatch)
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    with ExitStack() as stack:
        made = Bench(request.param, tmp_path / "journal", stack, monkeypatch)
        yield made
    assert made.mock.invalid == []


def only(*providers):
    return pytest.mark.parametrize("bench", providers, indirect=True)


each_sdk = only("anthropic", "openai")


def lesson(played):
    return played.conversation.for_sft(played.rollout.ending)


def calls(messages):
    return [call for message in messages for call in calls_of(message)]


async def test_trouble_costs_the_model_nothing_and_its_malformed_call_is_answered_and_never_taught(bench):
    mock = bench.serve(["rate_limit", "overload", "drop", "garbage", "malformed"])
    (played,) = await bench.play()
    assert (played.rollout.ending, played.rollout.reward, played.rollout.tokens) == (Ending.SUBMITTED, 1, [])
    assert bench.environment.episodes[0].calls == calls(lesson(played)) == [LOOK, FIX, SUBMIT]
    assert played.rollout.messages[3]["content"].startswith("Error: the call was not run.")
    assert lesson(played) == played.rollout.messages[:2] + played.rollout.messages[4:]
    assert played.rollout.weights_version is None
    assert "private thought" not in json.dumps(played.rollout.messages)
    assert bench.agent.spent == pytest.approx(mock.dollars)
    if bench.provider == "anthropic":
        assert [m["content"][0]["is_error"] for m in mock.requests[-1]["messages"][2::2]] == [True, False, False]


async def test_parallel_calls_run_in_order_and_none_after_submit(bench):
    unknown, number = Call("drop_all", {}), Call("submit", {"answer": 3})
    seen = []
    bench.serve(model=lambda _, outputs: seen.extend(outputs) or ([number, LOOK] if outputs else [LOOK, unknown, FIX]))
    (played,) = await bench.play()
    assert (seen[0], "no tool named 'drop_all'" in seen[1], seen[2]) == ("a", True, "b")
    assert bench.environment.episodes[0].calls == calls(lesson(played)) == [LOOK, FIX, SUBMIT]
    assert [message["content"] for message in lesson(played) if message["role"] == "tool"] == ["a", "b"]


@pytest.mark.parametrize(
    ("fault", "ending"), [("cut", Ending.LENGTH), ("refusal", Ending.NO_CALL), ("context", Ending.CONTEXT)]
)
async def test_a_reply_that_is_cut_off_is_never_run(bench, fault, ending):
    bench.serve([None, fault])
    (played,) = await bench.play()
    assert (played.rollout.ending, lesson(played), bench.environment.episodes[0].calls) == (ending, None, [LOOK])


@only("anthropic")
async def test_a_higher_limit_asks_again_for_the_cut_reply_alone(bench):
    mock = bench.serve([None, "cut"])
    await bench.play()
    assert [(await bench.play())[0].rollout.ending, mock.replies] == [Ending.LENGTH, 2]
    assert [(await bench.play("api.max_tokens=5000"))[0].rollout.ending, mock.replies] == [Ending.SUBMITTED, 4]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        *((fault, "quota for .* is exhausted") for fault in ("quota", "usage_limit", "spend_limit")),
        ("no_model", "rejects the request .HTTP 404"),
        ("context", "cannot hold a task's prompt"),
    ],
)
@each_sdk
async def test_what_waiting_cannot_mend_is_refused_after_one_request(bench, fault, message):
    mock = bench.serve([fault])
    with pytest.raises(UserError, match=message):
        await bench.play("api.concurrency=1", episodes=3)
    assert (len(mock.requests), bench.ended, bench.journal.read_text()) == (1, [], "")


async def test_an_outage_is_never_scored_and_the_episode_resumes_where_it_was_cut(bench):
    mock = bench.serve([None, None, "overload", "overload"])
    with pytest.raises(InfrastructureError, match="failed 2 times: HTTP 5"):
        await bench.play("api.retries=1")
    assert bench.ended == []
    bench.environment.outputs["a"] = "another time"
    (played,) = await bench.play()
    assert (mock.replies, calls(lesson(played)), lesson(played)[3]["content"]) == (3, [LOOK, FIX, SUBMIT], "a")
    assert bench.agent.spent == pytest.approx(mock.dollars)


@each_sdk
async def test_a_server_that_was_never_reached_is_soon_given_up_and_costs_nothing(bench):
    bench.serve()
    with socket.socket() as shut, pytest.raises(InfrastructureError, match="failed 4 times: no connection could be"):
        shut.bind(("127.0.0.1", 0))  # It never listens, and no other program can take its port meanwhile.
        await bench.play(f"api.base_url=http://127.0.0.1:{shut.getsockname()[1]}")
    assert bench.journal.read_text() == ""


@each_sdk
async def test_a_wait_longer_than_the_timeout_is_not_sat_out(bench):
    bench.serve(["rate_limit"]).waits = {"retry-after": "86400"}
    with pytest.raises(InfrastructureError, match="asks for a wait of 86400 s"):
        await bench.play()


@each_sdk
async def test_a_wait_too_long_for_the_sdk_is_still_sat_out(bench, monkeypatch):
    """OpenAI's SDK would give up on it."""
    slept, sleep = [], asyncio.sleep
    monkeypatch.setattr(client.asyncio, "sleep", lambda seconds: slept.append(seconds) or sleep(0))
    bench.serve(["rate_limit"]).waits = {"retry-after": "300"}
    assert (await bench.play())[0].rollout.reward == 1
    assert [seconds for seconds in slept if seconds > 1] == [300]


@only("openai")
async def test_a_rate_limit_that_lets_other_requests_through_uses_up_no_retries(bench):
    mock = bench.serve(["rate_limit"] * 2)
    mock.waits = {"retry-after-ms": "0"}
    with pytest.raises(InfrastructureError, match="failed 2 times: HTTP 429"):
        await bench.play("api.retries=1")

    mock.faults, mock.waits = ["rate_limit", None, None, None, "rate_limit"], {"retry-after-ms": "250"}
    assert [played.rollout.reward for played in await bench.play("api.retries=1", episodes=2)] == [1, 1]


@only("openai")
async def test_an_error_after_a_rate_limit_that_was_a_queue_is_the_first_failure(bench):
    bench.serve(["rate_limit", None, None, None, "overload"]).waits = {"retry-after-ms": "1000"}
    assert [played.rollout.reward for played in await bench.play("api.retries=1", episodes=2)] == [1, 1]


@each_sdk
@pytest.mark.parametrize("wait_s", ["50", "300"])
async def test_a_halt_ends_the_wait_of_other_requests(bench, wait_s):
    mock = bench.serve(["rate_limit", None, "quota"])
    mock.waits = {"retry-after": wait_s}
    with pytest.raises(UserError, match="quota"):
        await asyncio.wait_for(bench.play(episodes=2), 40)
    assert len(mock.requests) == 3


@each_sdk
async def test_a_reply_that_cannot_be_stored_is_not_bought_again(bench, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(client.Journal, "note_reply", full)
    mock = bench.serve()
    with pytest.raises(InfrastructureError, match="No space left"):
        await bench.play()
    assert (mock.replies, bench.ended) == (1, [])


@each_sdk
async def test_nothing_is_sent_again_once_the_work_is_cancelled(bench):
    mock = bench.serve(["rate_limit"])
    mock.waits = {"retry-after": "30"}
    work = asyncio.create_task(bench.play())
    while not mock.requests:
        await asyncio.sleep(0.001)
    work.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.wait_for(work, 10)
    assert (len(mock.requests), bench.journal.read_text()) == (1, "")


@only("openai")
async def test_an_episode_that_the_workspace_breaks_is_replayed_for_nothing(bench):
    mock = bench.serve()
    bench.environment.failures = ["finish"]
    (played,) = await bench.play()
    assert (played.rollout.reward, played.rollout.retries, mock.replies) == (1, 1, 3)


@each_sdk
async def test_a_reply_on_its_way_is_kept_when_the_work_is_cancelled(bench):
    asked, released = threading.Event(), threading.Event()
    mock = bench.serve(model=lambda *given: (asked.set(), released.wait(), three_turns(*given))[-1])
    work = asyncio.create_task(bench.play())
    await asyncio.to_thread(asked.wait)
    work.cancel()
    while not bench.environment.episodes[0].closed:
        await asyncio.sleep(0)
    released.set()
    with pytest.raises(asyncio.CancelledError):
        await work
    await bench.play()
    assert mock.replies == 3


@only("anthropic")
async def test_the_cap_holds_with_requests_in_flight_and_over_resumptions(bench):
    mock = bench.serve()
    for cap in (0.008, 0.008, 0.011):
        with pytest.raises(UserError, match=f"spending cap of .{cap} is reached"):
            await bench.play(f"api.max_dollars={cap}", "api.max_tokens=50", episodes=10)
        assert cap - 0.004 < mock.dollars <= cap
    await bench.play("api.max_dollars=1", "api.max_tokens=50", episodes=10)
    assert (mock.replies, bench.agent.spent) == (30, pytest.approx(mock.dollars))


@pytest.mark.parametrize("fault", ["drop", "garbage"])
@each_sdk
async def test_a_request_whose_bill_never_came_counts_against_the_cap(bench, fault):
    mock = bench.serve([fault] * 9)
    for _ in range(2):
        with pytest.raises(UserError, match="requests with no bill may have cost"):
            await bench.play("api.max_dollars=0.05")
    assert len(mock.requests) == 2


async def test_an_option_that_the_model_rejects_is_dropped(bench, capsys):
    other = {"anthropic": "cache_control", "openai": "max_tokens", "responses": "include"}[bench.provider]
    mock = bench.serve(rejects=["temperature", other])
    assert [played.rollout.reward for played in await bench.play(episodes=3)] == [1] * 3
    assert mock.requests[0]["temperature"] == 0.6
    assert [value for name, value in mock.requests[-1].items() if name.startswith("max_")] == [4096]
    assert capsys.readouterr().out.count("rejects `temperature`") == 1


@each_sdk
async def test_a_wrong_key_is_not_repeated(bench):
    bench.serve(key="another")
    with pytest.raises(UserError, match=r"provided: \[key\].* Check the key in [A-Z]+_API_KEY"):
        await bench.play()


async def test_only_an_openai_compatible_server_needs_no_key(bench, monkeypatch):
    mock = bench.serve(key=None)
    for variable in (*api_keys.ANTHROPIC_KEYS, *api_keys.OPENAI_KEYS, "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(UserError, match=f"needs a key. Set the environment variable {mock.dialect.variable}"):
        check_api_model(mock.name, load_settings(overrides=[] if bench.provider == "openai" else mock.overrides))
    if bench.provider == "openai":
        await bench.play("api.input_price=", "api.output_price=")
        assert (mock.replies, bench.agent.spent) == (3, None)


@only("responses")
async def test_openai_itself_is_asked_through_the_responses_api(bench):
    mock = bench.serve([None, "failed"])
    (played,) = await bench.play("api.reasoning_effort=low")
    assert calls(lesson(played)) == [LOOK, FIX, SUBMIT]
    last = mock.requests[-1]
    assert (last["reasoning"], last["store"], last["max_output_tokens"]) == ({"effort": "low"}, False, 4096)
    assert [item["type"] for item in last["input"][2:]] == ["reasoning", "function_call", "function_call_output"] * 2


@only("openai")
async def test_replies_paid_for_on_chat_completions_are_not_bought_again(bench):
    bench.serve([None, None, "quota"])
    with pytest.raises(UserError, match="quota"):
        await bench.play()
    bench.provider = "responses"
    mock = bench.serve()
    (played,) = await bench.play()
    assert (calls(lesson(played)), mock.replies) == ([LOOK, FIX, SUBMIT], 1)


@only("openai")
@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "run_sql", "arguments": {"query": "a"}}\n</tool_call>',
        "Let me look.</think>" + format_call(LOOK),
        '[TOOL_CALLS]run_sql[ARGS]{"query": "a"}',
        'I will call:\n```json\n{"name": "run_sql", "arguments": {"query": "a"}}\n```',
        '[run_sql(query="a")]',
        '<｜tool▁call▁begin｜>run_sql<｜tool▁sep｜>{"query": "a"}<｜tool▁call▁end｜>',
    ],
    ids=range(6),
)
async def test_a_server_with_no_tool_parser_is_named_and_nothing_is_scored(bench, text):
    mock = bench.serve(model=lambda *_: text)
    with pytest.raises(UserError, match="no tool parser"):
        await bench.play(episodes=3)
    assert bench.ended == []
    mock.model = three_turns
    assert [played.rollout.ending for played in await bench.play(episodes=3)] == [Ending.SUBMITTED] * 3


@only("openai")
@pytest.mark.parametrize(
    "model",
    [
        lambda *_: "I would use run_sql with a query, and then submit the answer: 5.",
        lambda *_: '<tool_call>{"name": "run_sql", "arguments": {"query": "a}}</tool_call>',
        lambda _, outputs: format_call(FIX) if outputs else [LOOK],
    ],
    ids=["words", "a broken call", "after a parsed call"],
)
async def test_a_reply_with_no_call_is_otherwise_the_models_own(bench, model):
    bench.serve(model=model)
    assert (await bench.play())[0].rollout.ending == Ending.NO_CALL


@pytest.mark.parametrize(
    ("name", "url", "paid"),
    [
        ("anthropic:m", "", True),
        ("openai:m", "", True),
        ("openai:m", "https://API.openai.com./v1", True),
        ("openai:m", "https://eu.api.openai.com:8443/v1", True),
        ("openai:m", "https://gateway.example.com/v1", True),
        ("anthropic:m", "https://gateway.example.com", True),
        ("openai:m", "http://gpu.example.com:8000/v1", False),
        ("openai:m", "http://vllm.models.svc/v1", False),
        ("openai:m", "https://10.0.0.7/v1", False),
        ("anthropic:m", "http://localhost", False),
    ],
)
def test_a_paid_api_is_refused_until_it_has_a_cap(name, url, paid, monkeypatch):
    """The check sends nothing."""
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    with pytest.raises(UserError, match=r"Set api\.max_dollars") if paid else nullcontext():
        check_api_model(name, load_settings(overrides=[f"api.base_url={url}"]))
    check_api_model(name, load_settings(overrides=[f"api.base_url={url}", "api.max_dollars=5", *PRICES]))


@only("anthropic")
async def test_a_torn_journal_is_mended_and_a_damaged_one_is_named(bench):
    mock = bench.serve()
    await bench.play()
    whole = bench.journal.read_text()
    bench.journal.write_text(whole + whole[:30])
    await bench.play()
    assert (mock.replies, bench.journal.read_text(), KEY in whole) == (3, whole, False)
    bench.journal.write_text(whole + '{"format": 1}\n')
    with pytest.raises(UserError, match=r"Line 7 of .* is damaged"):
        await bench.play()


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("openai:", "seed=0", "names no API model"),
        ("openai:m", "api.max_dollars=5", "cannot be enforced without the prices"),
        ("openai:m", "api.base_url=localhost:8000", "must be a URL"),
        ("openai:m", "api.base_url=http://me:secret@localhost/v1", "no user name or password"),
    ],
)
def test_bad_settings_are_named(name, override, message):
    with pytest.raises(UserError, match=message):
        check_api_model(name, load_settings(overrides=["api.base_url=http://localhost/v1", override]))


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (402, {"error": {"type": "billing_error", "message": "Check your payment details"}}, Cause.QUOTA),
        (429, {"code": "credit_balance_exhausted", "message": ""}, Cause.QUOTA),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m on tokens per min"}, Cause.REQUEST),
        (400, {"code": 400, "message": "This model's maximum context length is 4096 tokens."}, Cause.CONTEXT),
        (502, "<html>Bad gateway</html>", Cause.OUTAGE),
    ],
)
def test_errors_are_told_apart(status, body, cause):
    assert status_failure(httpx.Response(status, json=body), str).cause == cause


def test_retry_after_is_read_in_each_of_its_forms():
    forms = [{"retry-after": "7"}, {"retry-after-ms": "250"}, {"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, {}]
    assert [retry_after(headers) for headers in forms] == [7, 0.25, 0, 0]


def test_a_withheld_key_is_out_of_the_environment_and_still_known(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OPENAI_API_KEY": KEY})
    monkeypatch.setattr(api_keys, "_withheld", {})
    api_keys.withhold_api_keys()
    assert (os.environ, api_keys.api_key("OPENAI_API_KEY")) == ({}, KEY)
