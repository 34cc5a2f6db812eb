"""Tiny models built from a config, and batches for them."""

import asyncio

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.optim.optimizer import register_optimizer_step_pre_hook

from delta_world.core.engine import Batch, Example, SampleRequest, ScoreRequest
from delta_world.core.settings import Settings
from delta_world.engines import open_engine

VOCABULARY = 96
TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}"

_ATTENTION = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
_MAMBA = {"ssm_state_size": 8, "mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 2, "chunk_size": 16}
CONFIGS = {
    "nemotron_h": {**_ATTENTION, **_MAMBA, "head_dim": 8, "hybrid_override_pattern": "M*-M*-"},
    # Soft-caps its logits, and attends through a sliding window.
    "gemma2": {
        **_ATTENTION,
        "num_hidden_layers": 2,
        "head_dim": 8,
        "final_logit_softcapping": 2.0,
        "sliding_window": 8,
    },
    # Divides its logits by a constant.
    "granite": {**_ATTENTION, "num_hidden_layers": 2, "logits_scaling": 4.0},
    # The gpu preset's.
    "qwen3": {**_ATTENTION, "num_hidden_layers": 2, "head_dim": 8},
    # Has dropout, learned positions and a tied head.
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128},
    # Has no attention at all.
    "mamba2": {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_heads": 4,
        "head_dim": 16,
        "state_size": 8,
        "n_groups": 1,
    },
}


def build_model(architecture="nemotron_h", seed=0, **changes):
    """Weights are large enough that a wrong state or position shows in the log-probabilities."""
    torch.manual_seed(seed)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    values = {"vocab_size": VOCABULARY, "initializer_range": 0.2, **special, **CONFIGS[architecture], **changes}
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(architecture, **values)
    ).eval()


def write_model(folder, architecture="nemotron_h", seed=0, word="w", **changes):
    build_model(architecture, seed, **changes).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"{word}{i}": i for i in range(VOCABULARY)}, unk_token=f"{word}0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE).save_pretrained(folder)
    return folder


def open_local(model, optimizer=None, **settings):
    return open_engine(model, Settings(engine={"device": "cpu", **settings}, optimizer=optimizer or {}))


def open_trainer(model, optimizer=None, **settings):
    return open_local(model, optimizer, **settings).trainer


def example(tokens, **arrays):
    names = ("advantages", "old_logprobs", "reference_logprobs", "w_policy", "w_predict", "w_kl")
    filled = {name: np.broadcast_to(arrays.get(name, 0), len(tokens)).astype(np.float32) for name in names}
    return Example(np.asarray(tokens, np.int64), **filled)


def everything(tokens):
    return ScoreRequest(np.asarray(tokens, np.int64), np.ones(len(tokens), bool))


def mixed_batch(trainer, lengths=(40, 7, 23, 33, 12), seed=0):
    """Every term has weight somewhere, and ratios fall on both sides of the clip."""
    random = np.random.default_rng(seed)
    examples = []
    for length in lengths:
        tokens = random.integers(VOCABULARY, size=length)
        [now] = trainer.score([everything(tokens)], 0.6)
        role = np.r_[0, random.integers(3, size=length - 1)]
        examples.append(
            example(
                tokens,
                advantages=random.normal(),
                old_logprobs=now + random.normal(0, 0.3, length),
                reference_logprobs=now + random.normal(0, 0.3, length),
                w_policy=(role == 1) / length,
                w_kl=(role == 1) * 0.1 / length,
                w_predict=(role == 2) * 0.02 / length,
            )
        )
    return Batch(examples, temperature=0.6)


def gradient_of(trainer, batch):
    """What the optimizer is given, with no weight changed."""
    seen = []

    def look(optimizer, *_):
        seen.extend(weight.grad.flatten().cpu() for group in optimizer.param_groups for weight in group["params"])

    with register_optimizer_step_pre_hook(look):
        update = trainer.update(batch, learning_rate=0.0)
    return update, torch.cat(seen)


def weights_of(trainer):
    return torch.cat([weight.detach().flatten().cpu() for weight in trainer.model.parameters()])


async def multi_turn_gap(engine, prompts, turns=3, new_tokens=20, stop_tokens=frozenset(range(8))):
    """The widest gap between sampler and trainer, over episodes whose turns and tool results differ in length."""

    async def episode(number, prompt):
        tokens, sampled = list(prompt), {}
        for turn in range(turns):
            sample = await engine.sampler.sample(
                SampleRequest(tokens, new_tokens, 0.6, stop_tokens, 100 * number + turn)
            )
            sampled.update(enumerate(sample.logprobs, len(tokens)))
            tokens = [*tokens, *sample.tokens, *range(20, 21 + (5 * number + 3 * turn) % 11)]
        return ScoreRequest(np.array(tokens), np.isin(np.arange(len(tokens)), list(sampled))), list(sampled.values())

    episodes = await asyncio.gather(*(episode(number, prompt) for number, prompt in enumerate(prompts)))
    scores = engine.trainer.score([request for request, _ in episodes], 0.6)
    return max(abs(score[request.wanted] - own).max() for score, (request, own) in zip(scores, episodes, strict=True))


def random_prompts(lengths=(1, 2, 19, 34)):
    """Each prompt twice, as in a group."""
    return [np.random.default_rng(length).integers(VOCABULARY, size=length).tolist() for length in lengths] * 2


def step(engine):
    engine.trainer.update(mixed_batch(engine.trainer), 1e-2)
    engine.sampler.sync_weights()
