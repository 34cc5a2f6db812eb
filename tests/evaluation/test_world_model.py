"""The world-model score: which text counts, and that the sums are the model's own cross-entropy."""

import copy
import math
import os
from contextlib import closing

import numpy as np
import pytest
import torch
from engine_models import open_local

from delta_world.core.environment import TOOLS, Call
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.evaluation.world_model import BUILT_IN, HeldOut, _overlaps, tool_outputs, world_model_score
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.rollout.solver_policy import demonstrate
from delta_world.rollout.transcript import ChatFormat, Reply, transcribe
from delta_world.tasks import TASKSETS, task_ids
from delta_world.training.tiny import write_tiny_model


def conversation(*turns, prompt="Count the rows of orders."):
    messages = opening_messages(prompt)
    for call, output in turns:
        messages += [assistant_message("", [call]), tool_message(output)]
    return [*messages, assistant_message("", [Call("submit", {"answer": "done"})])]


def sql(query="SELECT 1"):
    return Call("run_sql", {"query": query})


def held_out(*conversations):
    episodes = [{"task": f"dev/E/{n}", "kind": "count", "messages": m} for n, m in enumerate(conversations)]
    return HeldOut(episodes, "by hand")


TABLE = conversation(
    (
        sql("SELECT city, total FROM orders"),
        "city | total | seen\nZürich | 12.5 | <TS>\norders | 7 | <TS>\nZürich | 7 | 東京",
    ),
    (sql(), "OK"),
)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    """Two models whose tokenizers cut the table differently."""
    folder = tmp_path_factory.mktemp("world_model")
    write_tiny_model(folder / "knows", [TABLE] * 3, seed=0)
    write_tiny_model(folder / "spells", [conversation(prompt="x")], seed=0)
    with closing(open_local(folder / "knows", threads=1)) as one, closing(open_local(folder / "spells")) as other:
        yield one, other


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (TABLE, [["Zürich", "12.5", "7", "7", "東京"], ["OK"]]),
        (conversation((sql(), "OK"), (sql(), "OK")), [["OK"], ["OK"]]),
        (conversation((sql("DROP ghost"), "Error: ghost missing\nsorry")), [["Error", "missing", "sorry"]]),
        (conversation((Call("run_python", {"code": "print(x)"}), "first\nsecond print")), [["first", "second"]]),
        (conversation((sql(), "name\nalice"), (sql(), "who\nalice\nname\nbruno")), [["alice"], ["bruno"]]),
    ],
)
def test_headers_masks_and_copies_are_not_predictable(messages, expected):
    assert [[text[start:end] for start, end in spans] for text, spans in tool_outputs(messages)] == expected


def test_the_score_is_the_cross_entropy_at_temperature_1(engines):
    engine, _ = engines
    transcript = transcribe(ChatFormat(engine.trainer.tokenizer, TOOLS), TABLE)
    ids = torch.tensor([transcript.tokens])
    labels = ids.where(torch.tensor([transcript.roles]) == Role.OBSERVATION, -100)
    with torch.no_grad():
        expected = engine.trainer.model(ids, labels=labels, use_cache=False).loss.item()
    score = world_model_score(engine.trainer, held_out(TABLE, TABLE), 4096, Progress())
    figures = score["all"]
    assert figures["nats_per_token"] == pytest.approx(expected, rel=1e-4)
    assert figures["bytes"] == 2 * sum(len(text.encode()) for text, _ in tool_outputs(TABLE))
    assert figures["bits_per_byte"] == pytest.approx(
        expected * figures["tokens"] / figures["bytes"] / math.log(2), 1e-4
    )
    assert score["windowed"] == 0


def test_an_output_that_the_template_escapes_has_the_same_words_to_predict(engines):
    tokenizer, text = copy.copy(engines[0].trainer.tokenizer), 'a\n"" "" "" 7'
    tokenizer.chat_template = tokenizer.chat_template.replace("+ message.content +", "+ message.content | tojson +")
    chat = ChatFormat(tokenizer, TOOLS)
    _, (tokens, _), _ = chat.replies([Reply(text)])
    counted = np.array(tokens)[list(_overlaps(chat, text, [(len(text) - 1, len(text))]))]
    assert (chat.decode(tokens), chat.decode(counted)) == (r"a\n\"\" \"\" \"\" 7", "7")


class OneNatAToken:
    """Remembers the tokens that it was asked about, and how many it was shown at most."""

    def __init__(self, tokenizer):
        self.tokenizer, self.asked, self.longest = tokenizer, [], 0

    def score(self, requests, temperature):
        for request in requests:
            assert not request.wanted[0]
            self.asked += request.tokens[request.wanted].tolist()
            self.longest = max(self.longest, len(request.tokens))
        return [-request.wanted.astype(np.float32) for request in requests]


@pytest.mark.parametrize("context", [16, 17, 50, 4096])
def test_every_tokenizer_and_context_scores_the_same_bytes_once(engines, context):
    scores = []
    for engine in engines:
        counter = OneNatAToken(engine.trainer.tokenizer)
        scores.append(world_model_score(counter, held_out(TABLE, TABLE), context, Progress()))
        assert engine.trainer.tokenizer.decode(counter.asked) == 2 * "".join(text for text, _ in tool_outputs(TABLE))
        assert counter.longest <= context
    one, other = (score["by_episode"][0] for score in scores)
    assert one["all"]["tokens"] < other["all"]["tokens"]
    assert one["predictable"]["bytes"] == other["predictable"]["bytes"] == len("Zürich12.577東京OK".encode())
    assert other["predictable"]["nats"] == other["predictable"]["bytes"]  # It spells those words byte by byte.
    assert other["windowed"] == (context < 4096)


def test_the_built_in_set_does_not_change():
    """Scores that were stored with another digest could no longer be compared."""
    built_in = HeldOut.read(BUILT_IN["study"])
    assert [episode["task"] for episode in built_in.episodes] == task_ids("dev", "ABCDE", 8)
    assert built_in.digest == "e3a7330165c60a4b"


def test_the_set_of_operations_has_errors_to_predict():
    episodes = HeldOut.read(BUILT_IN["operations"]).episodes
    with_errors = [e for e in episodes if any(text.startswith("Error") for text, _ in tool_outputs(e["messages"]))]
    assert {episode["family"] for episode in episodes} <= set(TASKSETS["operations"])
    assert len(with_errors) >= len(episodes) / 5


async def test_the_built_in_set_is_what_the_solver_sees(environment):
    whole = os.environ.get("DELTA_WORLD_TEST_LONG")
    for episode in HeldOut.read(BUILT_IN["study"]).episodes:
        if whole or episode["task"] == "dev/E/0":
            assert (await demonstrate(environment, episode["task"])).messages == episode["messages"]
