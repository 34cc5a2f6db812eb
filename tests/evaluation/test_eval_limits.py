"""The limits that `eval` and `pilot` give a model that is not in a run. No episode is played."""

import pytest
from scripted import SMOLLM
from transformers import AutoConfig, AutoTokenizer

from delta_world.cli.main import main
from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.core.settings import load_settings
from delta_world.evaluation.evaluator import Evaluator
from delta_world.rollout.messages import opening_messages
from delta_world.training.tiny import write_tiny_model


@pytest.fixture
def limits(monkeypatch):
    """Turns, tokens a turn and tokens in all, with which the command would have played."""
    seen = []

    async def note(*arguments, **_):
        seen.extend(given.agent for given in arguments if hasattr(given, "agent"))
        raise UserError("Enough.")

    monkeypatch.setattr("delta_world.evaluation.evaluate.evaluate", note)
    monkeypatch.setattr("delta_world.workflows.pilot.pilot", note)

    def limits(*command):
        main([*map(str, command)])
        agent = seen.pop()
        return agent.max_turns, agent.max_new_tokens, agent.context_tokens

    return limits


def model(folder, window, prefill=""):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    tokenizer.chat_template += f"{{% if add_generation_prompt %}}{prefill}{{% endif %}}"
    tokenizer.save_pretrained(folder)
    AutoConfig.for_model("gpt2", n_positions=window).save_pretrained(folder)
    return folder


def test_a_pretrained_model_does_not_get_the_tiny_models_limits(limits):
    assert limits("eval", f"hf:{SMOLLM}") == limits("pilot", SMOLLM) == (24, 1024, 8192)
    assert limits("eval", f"hf:{SMOLLM}", "--taskset=study") == (16, 1024, 8192)
    assert limits("eval", f"hf:{SMOLLM}", "--preset=cpu", "--set=agent.max_turns=3") == (3, 1024, 8192)


def test_limits_follow_a_models_context_and_its_thinking(limits, tmp_path):
    assert limits("eval", model(tmp_path / "short", 2048)) == (24, 1024, 2048)
    assert limits("eval", model(tmp_path / "thinker", 20_000, "<think>")) == (24, 4096, 20_000)


def test_the_tiny_model_keeps_its_own(limits, tmp_path):
    write_tiny_model(tmp_path, [opening_messages("Fix the table.")], seed=0)
    assert limits("eval", tmp_path) == (7, 40, 768)


def test_an_evaluation_with_thinking_is_not_taken_for_one_without():
    off, on = (Evaluator("dev", load_settings(overrides=[f"agent.thinking={on}"]), Progress()) for on in ("no", "yes"))
    assert on.conditions == off.conditions | {"agent.thinking": True}
