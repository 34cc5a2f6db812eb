"""The guide: when it starts and ends, what it adds to a batch, and a real run with it."""

from contextlib import closing
from statistics import fmean

import numpy as np
import pytest
from engine_models import open_local
from lab import column, distance, rollouts
from rollouts import rollout
from transformers import AutoTokenizer

from delta_world.core.engine import ScoreRequest
from delta_world.core.environment import TOOLS
from delta_world.core.errors import InfrastructureError
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.settings import PRESETS, load_settings
from delta_world.core.settings.training import GuideSettings
from delta_world.monitoring.catalog import points
from delta_world.monitoring.history import tally
from delta_world.rollout.solver_policy import demonstrate
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.tasks import kind_of
from delta_world.training import guide as guide_module
from delta_world.training.guide import Guide, strength
from delta_world.training.tiny import renamer_for

KNOWN, UNKNOWN, ANOTHER_UNKNOWN = "train/E/0", "train/E/2", "train/E/5"
GUIDED = [
    "guide.enabled=true",
    "guide.patience=2",
    f"train.tasks={KNOWN},{UNKNOWN}",
    "eval.enabled=false",
    "agent.max_new_tokens=80",  # S0 has no tokens for the unknown kind's query, and spells it.
]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([], 0),
        ([0, 0], 0),
        ([0, 0, 0], 1),
        ([0, 0.125, 0, 0, 0.125], 0),
        ([1, 1, 0, 0, 0], 1),
        ([0, 0, 0, 0.6], 0.75),
        ([0, 0, 0, 0.4, 0.4, 0.4], 0.5),
        ([0, 0, 0, 1, 1, 0.5], 0),
        ([0, 0, 0, 1, 1, 1, 0.25, 0.25, 0.25], 0),
        ([0, 0, 0, 1, 1, 1, 0, 0, 0], 1),
    ],
)
def test_it_starts_on_outright_failures_and_fades_with_success(rates, expected):
    assert strength(rates, GuideSettings()) == pytest.approx(expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_it_is_off_unless_asked_for(preset):
    assert not load_settings(preset).guide.enabled


def group(task, *rewards):
    return [rollout(reward, task=task, kind=kind_of(task)) for reward in rewards]


@pytest.fixture(scope="module")
def tokenizer(lab):
    return AutoTokenizer.from_pretrained(lab.s0.start)


def guide_after(lab, tokenizer, environment, earlier, *overrides):
    steps = [{"groups": [tally(own) for own in earlier]}]
    return Guide(lab.settings(*GUIDED, *overrides), steps, tokenizer, environment, Progress())


async def test_demonstrations_are_a_supervised_term_with_the_weight_of_one_group(lab, tokenizer, environment):
    guide = guide_after(lab, tokenizer, environment, [group(UNKNOWN, 0, 0), group(KNOWN, 0, 1)], "guide.weight=3")
    examples, metrics = await guide.examples([group(UNKNOWN, 0, 0), group(KNOWN, 0, 0)], step=2)

    assert metrics == {"top": {"strength": 1, "demonstrations": 4, "tasks": [UNKNOWN]}}
    shown = transcribe(ChatFormat(tokenizer, TOOLS), (await demonstrate(environment, UNKNOWN)).messages)
    for example in examples:
        assert np.array_equal(example.weighted, np.array(shown.roles) == Role.ACTION)
        assert not (example.w_policy.any() or example.w_kl.any() or example.advantages.any())
    assert sum(example.w_predict.sum() for example in examples) == pytest.approx(3 / 2)
    assert len({example.tokens.tobytes() for example in examples}) == 4


async def test_the_tiny_model_is_shown_the_latest_prompts_newest_first(lab, tokenizer, environment):
    guide = guide_after(lab, tokenizer, environment, [group(UNKNOWN, 0, 0)])
    _, metrics = await guide.examples([group(ANOTHER_UNKNOWN, 0, 0)], step=2)
    assert metrics["top"]["tasks"] == [ANOTHER_UNKNOWN, UNKNOWN]


async def test_a_model_that_is_not_tiny_is_shown_new_tasks_at_every_step(lab, tokenizer, environment, monkeypatch):
    monkeypatch.setattr(guide_module, "renamer_for", lambda _: None)
    failed, roomy = [group(UNKNOWN, 0, 0)], ("guide.demonstrations=2", "agent.max_new_tokens=500")
    guide = guide_after(lab, tokenizer, environment, failed, *roomy)
    (_, earlier), (examples, metrics) = [await guide.examples(failed, step) for step in (2, 3)]

    own, other = metrics["top"]["tasks"]
    assert len({UNKNOWN, own, other, *earlier["top"]["tasks"]}) == 5
    assert kind_of(own) == "top" != kind_of(other)
    shown = transcribe(ChatFormat(tokenizer, TOOLS), (await demonstrate(environment, own)).messages)
    assert [len(examples), examples[0].tokens.tolist()] == [2, shown.tokens]
    resumed = guide_after(lab, tokenizer, environment, failed * 2, *roomy)
    assert (await resumed.examples(failed, step=3))[1] == metrics


def test_only_a_tiny_vocabulary_is_renamed(tokenizer):
    class Other:
        def get_added_vocab(self):
            return {"<|im_start|>": 0, "<|im_end|>": 1}

    assert renamer_for(tokenizer) is not None
    assert renamer_for(Other()) is None


async def test_groups_that_we_lost_are_not_failures(lab, tokenizer, environment):
    guide = guide_after(lab, tokenizer, environment, [group(UNKNOWN, None, None), group(UNKNOWN, None, None)])
    assert await guide.examples([group(UNKNOWN, 0, 0)], step=2) == ([], {})


class Down:
    async def open(self, task):
        raise InfrastructureError("No service answers.")


async def test_a_step_that_we_lost_is_nothing_to_a_resumed_guide_either(lab, tokenizer, environment):
    earlier = [group(UNKNOWN, 0, 0), group(ANOTHER_UNKNOWN, None, None)]
    _, metrics = await guide_after(lab, tokenizer, environment, earlier).examples(earlier[:1], step=3)
    assert metrics["top"]["tasks"] == [UNKNOWN]


async def test_a_demonstration_that_cannot_be_had_is_left_out(lab, tokenizer, capsys):
    earlier = [group(UNKNOWN, 0, 0)]
    examples, metrics = await guide_after(lab, tokenizer, Down(), earlier).examples(earlier, step=2)

    assert (examples, metrics["top"]["demonstrations"]) == ([], 0)
    assert "No service answers" in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "value"), [("context_tokens", 20), ("max_turns", 2), ("max_new_tokens", 2)])
async def test_one_that_the_policy_could_not_repeat_is_left_out_and_named_once(
    lab, tokenizer, environment, capsys, limit, value
):
    earlier = [group(UNKNOWN, 0, 0)]
    guide = guide_after(lab, tokenizer, environment, earlier, f"agent.{limit}={value}")
    for step in (2, 3):
        examples, metrics = await guide.examples(earlier, step)
        assert (examples, metrics["top"]["demonstrations"]) == ([], 0)
    assert capsys.readouterr().out.count(f"agent.{limit} is {value},") == 1


@pytest.fixture(scope="module")
def runs(lab, tmp_path_factory):
    guided = lab.train(tmp_path_factory.mktemp("guided"), *GUIDED, "train.steps=4")
    plain = lab.train(tmp_path_factory.mktemp("plain"), *GUIDED, "train.steps=4", "guide.enabled=false")
    return guided, plain


def test_a_run_guides_the_failing_kind_alone_and_keeps_it_out_of_its_rewards(runs):
    guided, plain = runs
    assert [list(metrics) for metrics in column(guided, "guide")] == [[], ["top"], ["top"], ["top"]]
    assert not any("guide" in line for line in plain.read_metrics())
    assert [r.tokens for r in rollouts(guided, 2)] == [r.tokens for r in rollouts(plain, 2)]
    for line in guided.read_metrics():
        played = rollouts(guided, line["step"])
        assert (line["episodes"], len(played), line["reward"]) == (16, 16, fmean(r.reward for r in played))
    sent = [(p.labels, p.value) for p in points(guided.read_metrics()[-1], "step") if p.metric.name == "guide_strength"]
    assert sent == [({"kind": "top"}, 1)]


async def test_the_policy_learns_what_it_is_shown(runs, tokenizer, environment):
    shown = transcribe(ChatFormat(tokenizer, TOOLS), (await demonstrate(environment, UNKNOWN)).messages)
    request = ScoreRequest(np.array(shown.tokens), np.array(shown.roles) == Role.ACTION)
    likelihoods = []
    for run in runs:
        with closing(open_local(run.model, threads=1)) as engine:
            likelihoods.append(engine.trainer.score([request], 1.0)[0].sum())
    assert likelihoods[0] > likelihoods[1] + 1


def test_a_resumed_run_is_guided_as_if_it_had_not_stopped(lab, runs, tmp_path):
    lab.train(tmp_path, *GUIDED, "train.steps=2")
    resumed = lab.train(tmp_path, *GUIDED, "train.steps=4")
    assert column(resumed, "guide") == column(runs[0], "guide")
    assert distance(resumed.model, runs[0].model) < 1e-6


async def test_many_kinds_of_one_name_are_kept_apart_and_take_turns(lab, tokenizer, environment):
    groups = [[rollout(float(n == 0), task=KNOWN, family=f"family_{n}", kind="combined")] for n in range(25)]
    guide = guide_after(lab, tokenizer, environment, groups)
    steps = [(await guide.examples(groups, step))[1] for step in (2, 3)]
    shown = [{kind for kind, own in metrics.items() if own["demonstrations"]} for metrics in steps]
    assert [len(kinds) for kinds in shown] == [16, 16]
    assert set.union(*shown) == {f"family_{n}/combined" for n in range(1, 25)}
