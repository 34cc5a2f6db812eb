"""Random names in the guide's demonstrations."""

import re

import pytest
from rollouts import rollout
from scripted import SMOLLM
from transformers import AutoTokenizer

from delta_world.core.environment import OPERATIONS, TOOLS
from delta_world.core.progress import Progress
from delta_world.core.settings import load_settings
from delta_world.evaluation.world_model import BUILT_IN
from delta_world.rollout.episode_files import read_episodes
from delta_world.rollout.messages import calls_of, tool_message
from delta_world.rollout.solver_policy import demonstrate
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.tasks import kind_of, names_of
from delta_world.training.guide import Guide
from delta_world.training.renaming import renamed, words_of

EPISODES = read_episodes(BUILT_IN[OPERATIONS])
OF_THE_WORKSPACE = re.compile(r"[A-Z_]+|\d+|workspace|information_schema|table_schema|_change_type|[a-z]+[A-Z]\w*")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture(scope="module")
def words(tokenizer):
    return words_of(tokenizer)


def pieces(messages):
    texts = [[m["role"], m["content"], *(v for call in calls_of(m) for v in call.arguments.values())] for m in messages]
    return re.findall(r"\w+|\W", " ".join(text for own in texts for text in own))


def test_each_name_has_one_replacement_throughout_and_nothing_else_changes(words):
    replaced = offered = 0
    for seed, episode in enumerate(EPISODES):
        names = names_of(episode["task"])
        before, after = pieces(episode["messages"]), pieces(renamed(episode["messages"], names, words, seed))
        pairs = set(zip(before, after, strict=True))
        assert len(pairs) == len(set(before)) == len(set(after))
        changed = {old for old, new in pairs if old != new}
        assert all(any(name in old for name in names) and not OF_THE_WORKSPACE.fullmatch(old) for old in changed)
        replaced, offered = replaced + len(changed & set(names)), offered + len(set(before) & set(names))
    assert 0.45 < replaced / offered < 0.7


def test_a_name_changes_in_plurals_and_compounds_and_not_inside_other_words(words):
    messages = [tool_message("order fct_orders order_id ORDER BY reorder ordered")]
    results = {renamed(messages, ["order"], words, seed)[0]["content"] for seed in range(20)}
    assert len(results) > 5
    assert all(re.fullmatch(r"([a-z]+) fct_\1s \1_id ORDER BY reorder ordered", result) for result in results)


@pytest.mark.parametrize("vocabulary", [[], ["select", "from"]])
def test_with_no_new_words_an_episode_stays_as_it_is(vocabulary):
    messages = [tool_message("SELECT order_id FROM orders")]
    assert all(renamed(messages, ["order"], vocabulary, seed) == messages for seed in range(10))


async def test_the_guide_renames_a_pretrained_models_demonstrations_alike_on_any_seed(tokenizer, environment):
    task = "train/double_load/0"
    failed = [[rollout(0, task=task, family="double_load", kind=kind_of(task))]]
    overrides = ["guide.patience=1", "guide.demonstrations=1"]
    guides = [
        Guide(load_settings("pretrained", None, [*overrides, f"seed={seed}"]), [], tokenizer, environment, Progress())
        for seed in (1, 2)
    ]
    ([example], metrics), ([again], _) = [await guide.examples(failed, step=1) for guide in guides]
    assert example.tokens.tolist() == again.tokens.tolist()

    [shown] = metrics[f"double_load/{kind_of(task)}"]["tasks"]
    played = transcribe(ChatFormat(tokenizer, TOOLS), (await demonstrate(environment, shown)).messages)
    before, after = (set(re.findall(r"\w+", tokenizer.decode(tokens))) for tokens in (played.tokens, example.tokens))
    assert before & set(names_of(shown)) - after
    assert len(before) == len(after)
