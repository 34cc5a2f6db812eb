"""The environment, under TRL's own `GRPOTrainer`. The model is tiny and random, so its turns are scripted."""

import json
import pickle
import re
import subprocess
import sys

import pytest
from clients import await_open_episodes, next_call
from services import metric, sql

from delta_world.adapters.trl import dataset, environment_factory
from delta_world.core.environment import TOOLS
from delta_world.core.errors import InfrastructureError
from delta_world.tasks import prompt_of


def tiny_trainer(url, family, folder, acts):
    """The nth rollout of each group makes the calls that `acts[n]` gives."""
    trl = pytest.importorskip("trl")
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
    from trl.chat_template_utils import qwen3_chat_template

    rows = dataset(url, family=family, per_family=2)
    task_of = {prompt_of(task): task for task in rows["task"]}
    words = ByteLevelBPETokenizer()
    words.train_from_iterator([*task_of, json.dumps(TOOLS)], vocab_size=1000, special_tokens=["<pad>", "<|im_end|>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words._tokenizer, pad_token="<pad>", eos_token="<|im_end|>", chat_template=qwen3_chat_template
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_hidden_layers": 1}
    model = Qwen3ForCausalLM(
        Qwen3Config(vocab_size=len(tokenizer), num_attention_heads=2, num_key_value_heads=2, **sizes)
    )

    def reply(index, text):
        """A rollout's first turn says which it is."""
        which = int(found[1]) if (found := re.search(r"Rollout (\d)\.", text)) else index
        task = next(task for prompt, task in task_of.items() if prompt in text)
        call = acts[which](task, re.findall(r"<tool_response>\n(.*?)\n</tool_response>", text, re.DOTALL))
        made = call and f"\n<tool_call>\n{json.dumps({'name': call.tool, 'arguments': call.arguments})}\n</tool_call>"
        return {"input_ids": tokenizer.encode(f"Rollout {which}.{made or ''}<|im_end|>")}

    def generate(input_ids, **_):
        replies = [reply(index, text) for index, text in enumerate(tokenizer.batch_decode(input_ids))]
        return torch.cat([input_ids, tokenizer.pad(replies, padding_side="right", return_tensors="pt").input_ids], 1)

    model.generate = generate
    batch = {"num_generations": len(acts), "per_device_train_batch_size": len(acts), "max_completion_length": 4096}
    quiet = {"report_to": "none", "save_strategy": "no", "use_cpu": True, "bf16": False, "logging_steps": 1}
    settings = trl.GRPOConfig(folder, max_steps=2, learning_rate=1e-2, **batch, **quiet)
    factory = environment_factory(url)
    return trl.GRPOTrainer(
        model, args=settings, processing_class=tokenizer, train_dataset=rows, environment_factory=factory
    )


def idle(task, seen):
    return None


def test_grpo_takes_steps_on_spark(service_url, tmp_path):
    trainer = tiny_trainer(service_url, "A", tmp_path, [next_call, idle])
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    steps = trainer.state.log_history[:2]
    assert [(step["reward"], step["tools/failure_frequency"]) for step in steps] == [(0.5, 0)] * 2
    assert all(step["grad_norm"] > 0 for step in steps) and not trainer.model.lm_head.weight.equal(before)


def test_our_failure_has_no_part_in_a_step(own_url, breaking_query, tmp_path):
    trainer = tiny_trainer(own_url, "E", tmp_path, [next_call, idle, lambda _, seen: not seen and sql(breaking_query)])
    trainer.train()
    assert [step["reward"] for step in trainer.state.log_history[:2]] == [0.5] * 2
    passed, failed, broken = list(trainer._logs["advantages"])[-3:]
    assert passed == -failed > 0 == broken
    assert metric(own_url, "open_episodes") == 0


def test_the_model_is_shown_the_services_tools(own_url):
    pytest.importorskip("trl")
    from transformers.utils import get_json_schema

    environment = environment_factory(own_url)()
    for tool in TOOLS:
        shown = get_json_schema(getattr(environment, tool["function"]["name"]))["function"]
        assert tool["function"].items() <= shown.items()


async def test_an_environment_is_reused_and_may_stop_at_a_failure(own_url, breaking_query):
    environment = pickle.loads(pickle.dumps(environment_factory(own_url, stop_on_failure=True)))()
    for task in ("dev/E/0", "dev/E/1"):
        environment.reset(task=task, prompt=[])
    assert metric(own_url, "open_episodes") == 1
    for step in (environment.run_sql(breaking_query), environment.get_reward()):
        with pytest.raises(InfrastructureError):
            await step


def test_a_trainer_that_exits_in_mid_episode_leaves_none_open(own_url):
    code = f"from delta_world.adapters.trl import *; environment_factory({own_url!r})().reset(task='dev/E/0')"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    await_open_episodes(own_url, 0)
    assert metric(own_url, "episodes_total", end="expired") == 1
