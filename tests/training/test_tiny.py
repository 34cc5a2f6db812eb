"""The tiny model's vocabulary and renamed copies."""

import re

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from delta_world.core.environment import TOOLS, Call
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.training.tiny import Renamer, write_tiny_model


def conversation(table="sales.orders", column="price", answer="407"):
    return [
        *opening_messages(f"Add up the {column} of 25 rows in workspace.{table}_staging, at a reasonable speed."),
        assistant_message("", [Call("run_sql", {"query": f"SELECT sum({column}) FROM workspace.{table}_staging"})]),
        tool_message(f"sum\n{answer}"),
        assistant_message("", [Call("submit", {"answer": answer})]),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_tiny_model(folder, [conversation(), conversation(answer="oslo")], seed=0)
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


def tokens_of(tokenizer, messages):
    return transcribe(ChatFormat(tokenizer, TOOLS), messages).tokens


def test_it_is_an_ordinary_nemotron_whose_own_template_gives_the_loops_tokens(folder, tokenizer):
    config = AutoModelForCausalLM.from_pretrained(folder).config
    assert (config.model_type, config.vocab_size) == ("nemotron_h", len(tokenizer))
    served = tokenizer.apply_chat_template(conversation()[:-1], tools=TOOLS, add_generation_prompt=True)["input_ids"]
    assert tokens_of(tokenizer, conversation())[: len(served)] == served


def test_a_token_is_a_name_a_digit_or_a_whole_phrase(tokenizer):
    tokens = ChatFormat(tokenizer, TOOLS).action(conversation("legal.tickets", "fee")[2])
    assert [tokenizer.decode([token]) for token in tokens] == [
        "<tool_call>\n<function=run_sql>\n<parameter=query>\nSELECT sum(",
        "fee",
        ") FROM workspace.",
        "legal",
        ".",
        "tickets",
        "_staging\n</parameter>\n</function>\n</tool_call>",
        "<|im_end|>",
    ]
    assert len(tokenizer.encode("407")) == 3


@pytest.mark.parametrize("text", ["", "  unseen\twords \r\n , ' n't", "naïve 表 🙂 \x00", "ordersorders"])
def test_any_text_comes_back_unchanged(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("answer", ["407", "oslo"])
def test_a_renamed_copy_is_the_same_episode_about_other_names(tokenizer, answer):
    original = np.array(tokens_of(tokenizer, conversation(answer=answer)))
    rename, random, seen = Renamer(tokenizer), np.random.default_rng(0), []
    for _ in range(20):
        copy = rename(original, random).tolist()
        found = re.search(r"sum\((\w+)\) FROM workspace\.(\S+)_staging.*sum\n(\w+)", tokenizer.decode(copy), re.DOTALL)
        assert copy == tokens_of(tokenizer, conversation(found[2], found[1], found[3]))
        seen.append(found.groups())
    assert all(len(set(values)) > 5 for values in zip(*seen, strict=True))


def test_a_number_that_is_worked_out_and_not_copied_stays(tokenizer):
    messages = [*conversation()[:-1], assistant_message("", [Call("submit", {"answer": "406"})])]
    copy = Renamer(tokenizer)(np.array(tokens_of(tokenizer, messages)), np.random.default_rng(0))
    assert re.findall(r"\d+", tokenizer.decode(copy)) == ["25", "407", "406"]
