import asyncio
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from engine_models import (
    everything,
    example,
    gradient_of,
    mixed_batch,
    multi_turn_gap,
    open_local,
    open_trainer,
    random_prompts,
    weights_of,
    write_model,
)

from delta_world.core.engine import Batch, ScoreRequest, Update
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.engine import OptimizerSettings

UNCLIPPED = OptimizerSettings(max_grad_norm=1e9)


def assert_same(gradient, expected):
    assert (gradient - expected).norm() < 1e-5 * expected.norm()


def test_scores_are_the_models_own_and_zero_where_not_wanted(trainer):
    tokens = np.arange(5, 25)
    logits = trainer.model(torch.tensor(tokens[None])).logits[0, :-1].detach()
    expected = np.r_[0, (logits / 0.6).log_softmax(-1)[range(19), tokens[1:]].numpy()]
    masks = [tokens % 3 == 0, tokens < 0, tokens > 0, tokens % 3 == 0, tokens % 7 == 0]
    scores = trainer.score([ScoreRequest(tokens, mask) for mask in masks], 0.6)
    np.testing.assert_allclose(scores, [expected * mask for mask in masks], atol=1e-4)


def test_an_update_reports_each_term(trainer):
    [now] = trainer.score([everything([3, 4, 5, 6])], 0.6)
    weights = {"w_policy": [0, 0.5, 0, 0], "w_predict": [0, 0, 0.1, 0], "w_kl": [0, 0, 0, 2]}
    one = example([3, 4, 5, 6], advantages=2, old_logprobs=now - math.log(1.4), reference_logprobs=now + 1, **weights)
    update = trainer.update(Batch([one], 0.6, clip=0.3), 0.0)
    terms = (-1.3, -0.1 * now[2], 2 * 1.4 * (math.e - 2))
    assert (update.policy_loss, update.predict_loss, update.kl_loss) == pytest.approx(terms, abs=1e-4)
    assert update.loss == pytest.approx(sum(terms), abs=1e-4)


@pytest.mark.parametrize("architecture", ["nemotron_h", "gpt2"])
@pytest.mark.parametrize(
    "settings", [{"micro_batch_tokens": 1}, {"micro_batch_tokens": 80}, {"gradient_checkpointing": True}]
)
def test_the_gradient_does_not_depend_on_how_the_batch_is_split(architecture, settings, tmp_path):
    folder = write_model(tmp_path, architecture)
    whole = open_trainer(folder, UNCLIPPED)
    batch = mixed_batch(whole)
    expected, gradient = gradient_of(whole, batch)
    update, found = gradient_of(open_trainer(folder, UNCLIPPED, **settings), batch)
    assert update.loss == pytest.approx(expected.loss, abs=1e-5)
    assert_same(found, gradient)


def test_a_batchs_gradient_is_the_sum_of_its_examples_even_when_they_share_tokens(tiny_folder):
    trainer = open_trainer(tiny_folder, UNCLIPPED)
    first, second = mixed_batch(trainer, (20, 9)).examples
    examples = [first, second, first, replace(first, advantages=-3 * first.advantages)]
    parts = [gradient_of(trainer, Batch([one], 0.6))[1] for one in examples]
    assert_same(gradient_of(trainer, Batch(examples, 0.6))[1], sum(parts))


def test_compiled_layers_give_the_same_gradient_from_a_few_graphs_and_decoding_adds_none(tmp_path, monkeypatch):
    graphs = []

    def without_a_compiler(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=without_a_compiler))
    plain = open_trainer(write_model(tmp_path, "qwen3", num_hidden_layers=3))
    engine = open_local(tmp_path, compile=True, gradient_checkpointing=True)
    for batch in (mixed_batch(plain), mixed_batch(plain, (21, 50, 9))):
        assert_same(gradient_of(engine.trainer, batch)[1], gradient_of(plain, batch)[1])
    assert len(graphs) == 1
    assert asyncio.run(multi_turn_gap(engine, random_prompts())) < 1e-3
    assert len(graphs) <= 3  # Scoring has its own, for one row and for several.


def test_gradient_checkpointing_runs_each_layer_again(tiny_folder):
    trainer, calls = open_trainer(tiny_folder, gradient_checkpointing=True), []
    trainer.model.model.layers[0].norm.register_forward_hook(lambda *_: calls.append(1))
    trainer.update(Batch([example(range(9), w_predict=1)], 1.0), 0.0)
    assert len(calls) == 2


def test_passes_keep_to_the_budget_and_leave_out_what_has_no_weight(tiny_folder):
    trainer, shapes = open_trainer(tiny_folder, micro_batch_tokens=40), []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: shapes.append(tuple(ids[0].shape)))
    examples = [example(range(60), w_predict=np.arange(60) < end) for end in (5, 20, 0, 50, 18, 10)]
    trainer.update(Batch(examples, 1.0), 0.0)
    assert shapes == [(1, 49), (2, 19), (2, 9)]


def test_the_gradient_is_clipped_and_its_norm_reported_from_before(tiny_folder):
    trainer = open_trainer(tiny_folder, OptimizerSettings(max_grad_norm=0.2))
    batch = mixed_batch(trainer)
    update, clipped = gradient_of(trainer, batch)
    _, whole = gradient_of(open_trainer(tiny_folder, UNCLIPPED), batch)
    assert update.grad_norm == pytest.approx(whole.norm().item(), rel=1e-4)
    assert clipped.norm().item() == pytest.approx(0.2, rel=1e-4)


def test_weight_decay_shrinks_matrices_only(tiny_folder):
    # So large an eps leaves decay as the only change.
    trainer = open_trainer(tiny_folder, OptimizerSettings(weight_decay=0.5, eps=1e12))
    before = [weight.detach().clone() for weight in trainer.model.parameters()]
    trainer.update(mixed_batch(trainer), 0.2)
    torch.testing.assert_close(list(trainer.model.parameters()), [w * (0.9 if w.ndim > 1 else 1) for w in before])


@pytest.mark.parametrize(
    ("examples", "finite"),
    [
        ([], True),
        ([example(range(9)), example(range(9), w_policy=1, advantages=0)], True),
        ([example(range(9), w_predict=math.nan)], False),
        ([example(range(9), w_kl=1, reference_logprobs=500)], False),
    ],
)
def test_a_batch_with_no_weight_or_no_finite_loss_leaves_no_trace(tiny_folder, examples, finite):
    trainer, control = (open_trainer(tiny_folder, OptimizerSettings(weight_decay=0.1)) for _ in range(2))
    batch = mixed_batch(trainer)
    trainer.update(batch, 1e-3)
    update = trainer.update(Batch(examples, 0.6), 1e-3)
    assert update == Update(0, 0, 0, 0, 0) if finite else not math.isfinite(update.loss)
    for each in (trainer, control, control):
        each.update(batch, 1e-3)
    assert torch.equal(weights_of(trainer), weights_of(control))


def test_training_moves_the_policy_and_not_the_reference(trainer, tiny_folder):
    request = everything(range(10, 30))
    with pytest.raises(InfrastructureError, match="before it was loaded"):
        trainer.score([request], 1.0, reference=True)
    trainer.load_reference(tiny_folder)
    [start] = trainer.score([request], 1.0)
    for _ in range(15):
        trainer.update(Batch([example(request.tokens, w_predict=0.05)], 1.0), 1e-2)
    assert start.mean() < -4 and trainer.score([request], 1.0)[0].mean() > -0.5
    np.testing.assert_allclose(trainer.score([request], 1.0, reference=True)[0], start, atol=1e-5)
